package rollout

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// The step itself is tested against a real kube-apiserver, by TestRollouts in bench/e2e.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestACommandsWaves(t *testing.T) {
	namespaces := make([]core.Namespace, 20)
	for i := range namespaces {
		namespaces[i].Name = fmt.Sprintf("%02d", i+1)
	}
	const stopped, wentOn = "05: broken\n13 more control planes were not begun", "05: broken\n1 of 20 control planes are not done"
	for name, c := range map[string]struct {
		careful       bool
		doneUpTo      string
		fifth         State
		progress, err string
		begun         int32
	}{
		"they double, up to the limit":    {careful: true, progress: "1 3 7 13 19 20", begun: 20},
		"those that were done prove none": {careful: true, doneUpTo: "10", progress: "11 13 17 20", begun: 20},
		"a failure ends its wave":         {careful: true, fifth: Failed, progress: "1 3 7", err: stopped, begun: 7},
		"so does a lost API server":       {careful: true, fifth: Unknown, progress: "1 3 7", err: stopped, begun: 7},
		"one that is blocked does not":    {careful: true, fifth: Blocked, progress: "1 3 7 13 19 20", err: wentOn, begun: 20},
		"a rollback goes on":              {fifth: Failed, progress: "6 12 18 20", err: wentOn, begun: 20},
	} {
		var out strings.Builder
		var begun atomic.Int32
		r := &run{options: &options{maxWave: 6}, out: &out}
		err := r.inWaves(t.Context(), namespaces, c.careful, func(n *core.Namespace) Result {
			begun.Add(1)
			if n.Name == "05" && c.fifth != "" {
				return Result{State: c.fifth, Why: "broken"}
			}
			return Result{State: Current, Proved: n.Name > c.doneUpTo}
		})
		lines := regexp.MustCompile(`progress: \d+`).FindAllString(out.String(), -1)
		progress := strings.ReplaceAll(strings.Join(lines, " "), "progress: ", "")
		saysDone := strings.Contains(out.String(), "done")
		if progress != c.progress || begun.Load() != c.begun || fmt.Sprint(err) != cmp.Or(c.err, "<nil>") || saysDone != (err == nil) {
			t.Errorf("%s: %d were begun; %v\n%s", name, begun.Load(), err, &out)
		}
	}
}

func TestWhatIsPrintedHasNoPasswordAndMovesNoCursor(t *testing.T) {
	for text, want := range map[string]string{
		`invalid argument "http://al:p/w@rd@proxy:3128" for`: `invalid argument "http://xxxxx@proxy:3128" for`,
		"--https-proxy=al:secret@proxy":                      "--https-proxy=xxxxx@proxy",
		"it cannot run a.test:5000/kegress:v1@sha256:0f":     "it cannot run a.test:5000/kegress:v1@sha256:0f",
		"a\x1b[2J\nb": "a [2J b",
	} {
		if got := printable(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestTimesAreTheClusters(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	}))
	defer server.Close()
	a, err := connect(&rest.Config{Host: server.URL})
	if err == nil {
		_, err = a.readJSON(t.Context(), "version")
	}
	if ahead := time.Until(a.clusterTime(time.Now())); err != nil || ahead.Round(time.Minute) != time.Hour {
		t.Error(ahead, err)
	}
}
