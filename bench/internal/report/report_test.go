package report

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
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
