package record

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/core/path"
	"github.com/kegress/kegress/internal/core/route"
)

func TestWhenSilenceIsAFailure(t *testing.T) {
	speak := func(r *Record) { r.Sent([]byte("hello")) }
	answer := func(r *Record) { r.Received(1) }
	wait := func(*Record) { time.Sleep(realWait) }
	for name, c := range map[string]struct {
		steps []func(*Record)
		want  string
	}{
		"it waits in vain":              {[]func(*Record){speak, wait}, "result=timeout hop=target"},
		"and then says goodbye":         {[]func(*Record){speak, wait, speak}, "result=timeout hop=target"},
		"a check that says nothing":     {[]func(*Record){wait}, "result=ok"},
		"a check that speaks and goes":  {[]func(*Record){wait, speak}, "result=ok"},
		"a slow answer":                 {[]func(*Record){speak, wait, answer}, "result=ok"},
		"a pool that keeps it for long": {[]func(*Record){speak, answer, speak, wait}, "result=ok"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			recorder, _ := NewRecorder(slog.New(slog.NewTextHandler(&log, nil)), nil)
			r := recorder.Begin(Connect, Client{})
			r.Decided(route.Decision{})
			r.Dialled(path.NewConn(nil, path.Info{}), nil)
			for _, step := range c.steps {
				step(r)
			}
			_ = r.End(nil)
			if !strings.Contains(log.String(), c.want) {
				t.Errorf("%s: %s", name, &log)
			}
		})
	}
}
