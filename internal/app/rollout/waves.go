package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

// run is one rollout or rollback.
type run struct {
	*fleet
	*options
	// left counts the pods that cannot be renewed from here.
	left atomic.Int64

	mu  sync.Mutex
	out io.Writer
}

func (r *run) say(subject, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.out, "%s: %s\n", subject, oneLine(text))
}

// rollOut checks the settings of all before it changes any. One that has opted out is taken only if it is named.
func (r *run) rollOut(ctx context.Context, namespaces []core.Namespace, named bool) error {
	var errs []error
	namespaces = slices.DeleteFunc(namespaces, func(n core.Namespace) bool {
		if n.Labels[inject.Label] == disabled && !named {
			r.say(n.Name, "skipped, since it has the label "+inject.Label+"="+disabled)
			return true
		}
		if _, err := r.settings.Wanted(n.Name, n.Annotations); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", n.Name, err))
		}
		return false
	})
	if errs != nil {
		return fmt.Errorf("nothing was changed:\n%w", errors.Join(errs...))
	}
	return r.inWaves(ctx, namespaces, true, (*job).forward)
}

// rollBack goes on past a failure, since the others may be waiting for relief.
func (r *run) rollBack(ctx context.Context, namespaces []core.Namespace) error {
	return r.inWaves(ctx, namespaces, false, (*job).backward)
}

// inWaves has only those count toward a wider wave in which something has been tried.
func (r *run) inWaves(ctx context.Context, namespaces []core.Namespace, careful bool, do func(*job, context.Context) error) error {
	var failures []error
	size, total := map[bool]int{true: 1, false: r.maxWave}[careful], len(namespaces)
	for len(namespaces) > 0 && ctx.Err() == nil && (!careful || failures == nil) {
		wave := namespaces[:min(size, len(namespaces))]
		namespaces = namespaces[len(wave):]
		errs := make([]error, len(wave))
		var tried atomic.Bool
		var wg sync.WaitGroup
		for i, n := range wave {
			wg.Go(func() {
				j := &job{run: r, namespace: n}
				if err := do(j, ctx); err != nil {
					errs[i] = fmt.Errorf("%s: %s", n.Name, oneLine(err.Error()))
				} else if j.renewed > 0 {
					tried.Store(true)
				}
			})
		}
		wg.Wait()
		if err := errors.Join(errs...); err != nil {
			failures = append(failures, err)
		}
		if tried.Load() {
			size = min(2*size, r.maxWave)
			r.say("progress", fmt.Sprintf("%d of %d control planes", total-len(namespaces), total))
		}
	}
	switch left := r.left.Load(); {
	case ctx.Err() != nil:
		return errors.New("interrupted; run it again to go on")
	case failures != nil && len(namespaces) > 0:
		return fmt.Errorf("%w\n%d more control planes were not begun", errors.Join(failures...), len(namespaces))
	case failures != nil:
		return errors.Join(failures...)
	case left > 0 && !r.dryRun:
		return fmt.Errorf("all else is done, but %d pods were left as they are", left)
	case r.dryRun:
		r.say("dry run", "nothing was changed")
	default:
		r.say("done", fmt.Sprintf("%d of %[1]d control planes", total))
	}
	return nil
}
