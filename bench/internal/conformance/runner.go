package conformance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Status is a case's verdict.
type Status string

// The verdicts. Only Failed counts against a proxy.
const (
	Passed Status = "passed"
	Failed Status = "failed"
	// Differs is another proxy not making kegress's choice.
	Differs Status = "differs"
	// Unsupported is a proxy that cannot be set up as the case needs.
	Unsupported Status = "unsupported"
	// Skipped is a lab that cannot, here, give the case what it needs.
	Skipped Status = "skipped"
)

// Statuses lists them all.
var Statuses = []Status{Passed, Failed, Differs, Unsupported, Skipped}

// Result is one case's outcome.
type Result struct {
	ID       string  `json:"id"`
	Group    string  `json:"group"`
	Level    Level   `json:"level"`
	Reason   string  `json:"reason"`
	Status   Status  `json:"status"`
	Expected string  `json:"expected,omitempty"`
	Observed string  `json:"observed,omitempty"`
	Seconds  float64 `json:"seconds"`
}

// Run is one subject's results in one tunnel mode.
type Run struct {
	Subject      string       `json:"subject"`
	Mode         string       `json:"mode"`
	Konnectivity lab.Versions `json:"konnectivity,omitzero"`
	Results      []Result     `json:"results"`
}

// Count returns how many results have a status.
func (r Run) Count(status Status) (n int) {
	for _, result := range r.Results {
		if result.Status == status {
			n++
		}
	}
	return n
}

// Runner runs cases against one subject in one mode.
type Runner struct {
	Subject subject.Subject
	Mode    string
	// Place is a lab that is up already. If it is zero, the Runner starts one with Konnectivity.
	Place        subject.Place
	Konnectivity lab.Binaries
	// Port53 says that the system's resolver asks the lab, as it does in isolation.
	Port53 bool
	// Progress, if set, is told each result, one at a time.
	Progress func(Result)

	mu      sync.Mutex
	proxies map[subject.Settings]func() (*subject.Running, error)
}

// parallel is high for two cores because most cases wait.
const parallel, parallelTimed = 12, 2

// Run runs the cases. An error means that the lab or the subject did not start at all.
func (r *Runner) Run(ctx context.Context, cases []Case) (Run, error) {
	run := Run{Subject: r.Subject.Name, Mode: r.Mode, Results: make([]Result, len(cases))}
	if r.Place.Lab == nil {
		l, tunnel, err := lab.StartWithTunnel(lab.Options{Port53: r.Port53}, lab.TunnelOptions{Mode: r.Mode, Konnectivity: r.Konnectivity})
		if err != nil {
			return run, err
		}
		defer l.Close()
		if r.Place = subject.At(l, tunnel); r.Subject.Gateway != "" {
			if _, err := tunnel.StartGateways("", r.Subject.Gateway); err != nil {
				return run, err
			}
		}
	}
	var err error
	if run.Konnectivity, err = r.Place.Konnectivity.Versions(); err != nil {
		return run, err
	}
	r.proxies = map[subject.Settings]func() (*subject.Running, error){}
	defer func() {
		for _, start := range r.proxies {
			if running, err := start(); err == nil {
				running.Stop()
			}
		}
	}()
	if slices.ContainsFunc(cases, func(c Case) bool { status, _ := r.cannotRun(c); return status == "" }) {
		if _, err := r.sharedProxy(subject.Settings{}); err != nil {
			return run, err
		}
	}
	var others, heavy, timed []int
	for i, c := range cases {
		switch {
		case c.timed:
			timed = append(timed, i)
		case c.heavy:
			heavy = append(heavy, i)
		default:
			others = append(others, i)
		}
	}
	// The slow ones first.
	slices.SortStableFunc(others, func(a, b int) int { return cmp.Compare(cases[b].sharing, cases[a].sharing) })
	one := func(i int) {
		run.Results[i] = r.runCase(cases[i])
		if r.Progress != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.Progress(run.Results[i])
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { each(ctx, heavy, 1, one) })
	each(ctx, others, parallel, one)
	wg.Wait()
	each(ctx, timed, parallelTimed, one)
	return run, ctx.Err()
}

func each(ctx context.Context, indexes []int, atOnce int, do func(i int)) {
	slots := make(chan struct{}, atOnce)
	var wg sync.WaitGroup
	for _, i := range indexes {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		wg.Go(func() {
			defer func() { <-slots }()
			do(i)
		})
	}
	wg.Wait()
}

func (r *Runner) sharedProxy(settings subject.Settings) (*subject.Running, error) {
	r.mu.Lock()
	start := r.proxies[settings]
	if start == nil {
		start = sync.OnceValues(func() (*subject.Running, error) { return r.Subject.Start(r.Place, settings) })
		r.proxies[settings] = start
	}
	r.mu.Unlock()
	return start()
}

// cannotRun says why c cannot be run, if it cannot.
func (r *Runner) cannotRun(c Case) (Status, string) {
	s, needs := r.Subject, slices.Concat(c.needs, c.settings.Needs())
	if r.Mode != lab.HTTPConnect {
		needs = append(needs, "{mode}")
	}
	switch lack := s.Lacks(c.front, needs...); {
	case lack != "":
		return Unsupported, lack
	case (c.kegress || c.settings.Flags != "") && !s.Kegress:
		return Unsupported, "it needs kegress's own flags or log"
	case s.Address != "" && (c.sharing != shared || c.settings != subject.Settings{}):
		return Skipped, "it needs to start the proxy itself"
	case c.localDNS && !r.Port53 && s.Lacks(c.front, "{local_dns}") != "":
		return Skipped, "it needs the lab's DNS on port 53, which takes namespaces"
	}
	return "", ""
}

func (r *Runner) runCase(c Case) (result Result) {
	result = Result{ID: c.ID, Group: c.Group(), Level: c.Level, Reason: c.Reason}
	if result.Status, result.Observed = r.cannotRun(c); result.Status != "" {
		return result
	}
	t, start := newT(r, c), time.Now()
	defer func() {
		result.Status, result.Seconds = Passed, time.Since(start).Round(time.Millisecond).Seconds()
		switch v := recover().(type) {
		case nil:
		case verdict:
			result.Status, result.Expected, result.Observed = v.status, v.expected, v.observed
		default:
			result.Status, result.Expected, result.Observed = Failed, "the case to run", fmt.Sprint("it panicked: ", v)
		}
		if result.Status == Failed && c.Level == Choice && !r.Subject.Kegress {
			result.Status = Differs
		}
		t.cleanUp()
	}()
	t.setUp(c)
	c.run(t)
	t.positiveControl()
	return result
}
