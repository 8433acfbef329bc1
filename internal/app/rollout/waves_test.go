package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWaves(t *testing.T) {
	namespaces := make([]core.Namespace, 20)
	for i := range namespaces {
		namespaces[i].ObjectMeta = meta.ObjectMeta{Name: fmt.Sprintf("%02d", i+1)}
	}
	for name, c := range map[string]struct {
		careful          bool
		doneUpTo, broken string
		progress, err    string
		begun            int32
	}{
		"they double, up to the limit":    {careful: true, progress: "1 3 7 13 19 20", begun: 20},
		"those that were done prove none": {careful: true, doneUpTo: "10", progress: "11 13 17 20", begun: 20},
		"a failure ends its wave":         {careful: true, broken: "05", progress: "1 3 7", err: "05: broken\n13 more control planes were not begun", begun: 7},
		"a rollback goes on":              {broken: "05", progress: "6 12 18 20", err: "05: broken", begun: 20},
	} {
		var out strings.Builder
		var begun atomic.Int32
		r := &run{options: &options{maxWave: 6}, out: &out}
		err := r.inWaves(t.Context(), namespaces, c.careful, func(j *job, _ context.Context) error {
			if begun.Add(1); j.namespace.Name == c.broken {
				return errors.New("broken")
			} else if j.namespace.Name > c.doneUpTo {
				j.renewed++
			}
			return nil
		})
		progress := strings.ReplaceAll(strings.Join(regexp.MustCompile(`progress: \d+`).FindAllString(out.String(), -1), " "), "progress: ", "")
		if progress != c.progress || begun.Load() != c.begun || fmt.Sprint(err) != cmp.Or(c.err, "<nil>") || strings.Contains(out.String(), "done") != (err == nil) {
			t.Errorf("%s: %d were begun; %v\n%s", name, begun.Load(), err, &out)
		}
	}
}
