package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

// run is one command that changes control planes.
type run struct {
	*Fleet
	*options

	mu  sync.Mutex
	out io.Writer
}

func (r *run) say(subject, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.out, "%s: %s\n", subject, text)
}

func (r *run) order() Order {
	return Order{Permit: time.Now(), byHand: true, timeout: r.timeout, allowDowntime: r.allowDowntime}
}

// repeat steps until the result is another than more. A request that fails is made again, ever more slowly, until the timeout.
func repeat(ctx context.Context, timeout time.Duration, more State, step func() Result) Result {
	var faults member
	for {
		result := step()
		switch result.State {
		case Unknown:
			if result = faults.noteFault(result, timeout); result.State != Unknown {
				return Result{State: Unknown, Why: result.Why}
			}
		case more:
			faults = member{}
		default:
			return result
		}
		select {
		case <-time.After(result.Again):
		case <-ctx.Done():
			return Result{State: Unknown, Why: ctx.Err().Error()}
		}
	}
}

// persist makes a request again if its error may pass.
func persist(ctx context.Context, request func() error) (err error) {
	const attempts = 4
	for failures := 1; ; failures++ {
		if err = request(); err == nil || lasts(err) || failures == attempts {
			return err
		}
		select {
		case <-time.After(retryAfter(failures)):
		case <-ctx.Done():
			return err
		}
	}
}

// rollOut takes one that has opted out only if it is named.
func (r *run) rollOut(ctx context.Context, namespace *core.Namespace, named bool) Result {
	order := r.order()
	if named || namespace.Labels[inject.Label] != inject.Disabled {
		order.seen = mark(namespace)
	}
	do := (*plane).step
	if r.dryRun {
		do = (*plane).describeRollout
	}
	result := repeat(ctx, r.timeout, Renewing, func() Result { return r.with(ctx, namespace.Name, order, do) })
	if result.State == Skipped || result.State == Held {
		r.say(namespace.Name, "skipped, since "+result.Why)
	}
	return result
}

func (r *run) rollBack(ctx context.Context, namespace *core.Namespace, _ bool) Result {
	order := r.order()
	begun := false
	return repeat(ctx, r.timeout, Renewing, func() Result {
		return r.with(ctx, namespace.Name, order, func(p *plane, ctx context.Context) (result Result, err error) {
			switch {
			case r.dryRun:
				return p.describeRollback(ctx)
			case !begun:
				result, err = p.takeOut(ctx)
				begun = err == nil
				return result, err
			}
			return p.finishRollback(ctx)
		})
	})
}

func (r *run) release(ctx context.Context, namespace *core.Namespace, _ bool) Result {
	return repeat(ctx, r.timeout, Renewing, func() Result { return r.with(ctx, namespace.Name, r.order(), (*plane).release) })
}

// inWaves does each control plane to its end. A careful run starts with one, and stops after a wave in which one has failed.
func (r *run) inWaves(ctx context.Context, namespaces []core.Namespace, careful bool, do func(*core.Namespace) Result) error {
	var troubles []error
	total := len(namespaces)
	size := r.maxWave
	if careful {
		size = 1
	}
	for stop := false; len(namespaces) > 0 && ctx.Err() == nil && !stop; {
		wave := namespaces[:min(size, len(namespaces))]
		namespaces = namespaces[len(wave):]
		results := make([]Result, len(wave))
		var wg sync.WaitGroup
		for i := range wave {
			wg.Go(func() { results[i] = do(&wave[i]) })
		}
		wg.Wait()
		proved := false
		for i, result := range results {
			proved = proved || result.Proved
			switch result.State {
			case Failed, Unknown:
				stop = careful
				fallthrough
			case Blocked, Waiting:
				troubles = append(troubles, fmt.Errorf("%s: %s", wave[i].Name, result.Why))
			}
		}
		if proved {
			size = widen(size, r.maxWave)
			r.say("progress", fmt.Sprintf("%d of %d control planes", total-len(namespaces), total))
		}
	}
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted; run it again to go on")
	case len(namespaces) > 0:
		return fmt.Errorf("%w\n%d more control planes were not begun", errors.Join(troubles...), len(namespaces))
	case troubles != nil:
		return fmt.Errorf("%w\n%d of %d control planes are not done", errors.Join(troubles...), len(troubles), total)
	case r.dryRun:
		r.say("dry run", "nothing was changed")
	default:
		r.say("done", fmt.Sprintf("%d of %[1]d control planes", total))
	}
	return nil
}
