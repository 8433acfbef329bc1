package report

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
)

func saved(t *testing.T) *Report {
	r, err := Read("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func contains(t *testing.T, out *bytes.Buffer, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err != nil || !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q, or error %v, in:\n%s", want, err, out)
		}
	}
}

func TestVersion1OpensWhole(t *testing.T) {
	original, _ := os.ReadFile("testdata/v1.json")
	var again bytes.Buffer
	var before, after map[string]any // whatever the file has, not just what Report knows
	if saved(t).WriteJSON(&again) != nil || json.Unmarshal(original, &before) != nil || json.Unmarshal(again.Bytes(), &after) != nil || !reflect.DeepEqual(before, after) {
		t.Errorf("it came back as:\n%s", &again)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 2, "load": 7}`: "version 2", `{}`: "no kegress-bench report", `<html>`: "invalid character",
		`{"version": 1, "load": {"series": [{}]}}`: "no values",
	} {
		path := filepath.Join(t.TempDir(), "r.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestFiguresAndAProxysWordsStayText(t *testing.T) {
	var text, page, junit bytes.Buffer
	contains(t, &text, saved(t).WriteText(&text, nil, false), "kegress 2 ms 1 to 9 0.50 × bare", "1 passed, 1 failed")
	contains(t, &page, WriteHTML(&page, saved(t)), "&lt;script&gt;", "0.50 × bare", "1 of 2")
	contains(t, &junit, saved(t).WriteJUnit(&junit), `failures="1"`)
	if strings.Contains(text.String(), "\x1b") || strings.Contains(page.String(), "<script") || xml.Unmarshal(junit.Bytes(), new(struct{})) != nil {
		t.Error("an observation escaped into a terminal, a page or XML")
	}
}

func pageText(t *testing.T, reports ...*Report) string {
	var page bytes.Buffer
	if err := WriteHTML(&page, reports...); err != nil {
		t.Fatal(err)
	}
	_, body, _ := strings.Cut(page.String(), "</h1>")
	return strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " ")), " ")
}

func TestPageLeadsWithTheContenders(t *testing.T) {
	old := saved(t)
	old.Load, old.Conformance[0].Konnectivity = nil, lab.Versions{Server: "v0.30.3", Agent: "v0.30.3"}
	both := saved(t)
	both.Conformance[0].Subject = "kegress"
	const want = "Contender Passed Failed Differs Not run First byte, p50 ms " +
		"kegress http-connect 1 1 0 0 2 bare http-connect – – – – 4 mine http-connect Konnectivity v0.30.3 1 1 0 0 – 2026"
	if got := pageText(t, both, old); !strings.HasPrefix(got, want) {
		t.Errorf("it starts %.300s", got)
	}
}

func TestRepeatedFailuresTakeOneLine(t *testing.T) {
	r := saved(t)
	r.Conformance = append(r.Conformance, r.Conformance[0])
	r.Conformance[1].Mode = "grpc"
	r.Load.Failures = append(r.Load.Failures,
		"rate, tunnel, round 1 of 3: mine (http-connect): read tcp 127.0.0.1:40001: reset",
		"idle, direct, round 2 of 3: mine (grpc): read tcp 127.0.0.1:40002: reset", "in no known form")
	var lines []string
	for _, f := range foldFailures([]*Report{r}) {
		lines = append(lines, fmt.Sprint(f.Contender, " ", f.What, " ", len(f.Times)))
	}
	want := []string{"mine fails “B.” 2", "bare under load: EOF 1", "mine under load: read tcp 127.0.0.1: reset 2", " in no known form 1"}
	if !reflect.DeepEqual(lines, want) || !strings.Contains(pageText(t, r), "reset (2 times)") {
		t.Errorf("got %q", lines)
	}
}

func TestCompare(t *testing.T) {
	before, after := saved(t), saved(t)
	before.Conformance[0].Results[1].Status = "passed"
	after.Load.Series[0].Values, after.Load.Series[1].Values = []float64{8}, []float64{3}
	var out bytes.Buffer
	regressed, err := Compare(&out, before, after)
	contains(t, &out, err, "ldap/b passed → failed", "bare 4 → 8 ms 2.00 × worse", "kegress 2 → 3 ms 1.50 × within the spread")
	if mended, _ := Compare(&out, after, before); !regressed || mended {
		t.Errorf("regressed: %t, and the other way: %t", regressed, mended)
	}
}
