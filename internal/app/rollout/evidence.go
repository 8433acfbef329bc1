package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// loginPatience lets a new pod's logins settle before one that fails is held against it.
const loginPatience = 10 * time.Second

// weighEvidence puts back a rollout that is under way, for one of two reasons only: kegress's own container does not
// start, or a login or a call to a node fails that works without it. It returns no State if the rollout may go on.
func (p *plane) weighEvidence(ctx context.Context) (Result, error) {
	if p.undo == nil {
		return Result{}, nil
	}
	pinned, err := p.pinned(ctx)
	if err != nil {
		return Result{}, err
	}
	if err := p.readPods(ctx); err != nil {
		return Result{}, err
	}
	if p.progress == nil { // so all pods with these features count as the rollout's
		p.progress = &progress{Moved: p.now, MaxEvictions: len(p.pods) + spareEvictions}
		return busy("an interrupted rollout goes on"), p.save(ctx)
	}
	fresh := where(p.pods, func(pod pod) bool {
		return p.isNew(pod) && pod.sidecars.Has(pinned) && !slices.Contains(p.progress.Broken, pod.workload())
	})
	if why := p.whyNotStarting(fresh); why != "" {
		return p.putBack(ctx, why, *p.undo, pinned)
	}
	if slices.ContainsFunc(fresh, pod.stuckOnKegress) && p.undeclared == nil && p.pinnedAsWanted() {
		return busy("a new pod cannot pull its image yet"), nil
	}
	for _, pod := range fresh {
		urls, _ := pod.sidecars.Monitors()
		if len(urls) == 0 || !pod.readyFor(steadyFor, p.now) || slices.Contains(p.progress.Checked, pod.UID) {
			continue
		}
		why, err := p.checkLogins(ctx, pod, fresh)
		switch {
		case err != nil && p.undeclared == nil && !p.pinnedAsWanted():
			return Result{}, nil // it is about to be replaced
		case err != nil:
			return p.waitFor(err.Error(), Failed), nil
		case why != "" && !pod.readyFor(min(loginPatience, p.pace.Timeout), p.now):
			return busy(why), nil
		case why != "":
			return p.putBack(ctx, why, *p.undo, pinned)
		}
		return p.noteChecked(ctx, pod)
	}
	if p.undeclared == nil && !p.pinnedAsWanted() {
		return Result{}, nil // its proxy is about to be replaced, or removed
	}
	return p.weighNodes(ctx, pinned)
}

func (p *plane) noteChecked(ctx context.Context, pod pod) (Result, error) {
	p.progress.Checked = append(p.progress.Checked, pod.UID)
	p.progress.Moved = p.clusterTime(time.Now())
	return Result{State: Renewing, Why: pod.Name + " is checked", Again: time.Millisecond}, p.save(ctx)
}

// isNew reports whether a pod has got kegress in the rollout that is under way.
func (p *plane) isNew(pod pod) bool {
	return pod.runsKegress() && !pod.CreationTimestamp.Time.Before(p.progress.Began.Truncate(time.Second))
}

// whyNotStarting names a pod whose sidecar is stuck for good.
func (p *plane) whyNotStarting(pods []pod) string {
	for _, pod := range pods {
		f := pod.stuck()
		if f != nil && (!f.ofRegistry() || p.now.Sub(pod.CreationTimestamp.Time) >= min(pullPatience, p.pace.Timeout)) {
			return fmt.Sprintf("%s does not start: %s", pod.Name, f)
		}
	}
	return ""
}

// noteLogins tries the logins that new pods will monitor in an old one, before any is evicted.
func (p *plane) noteLogins(ctx context.Context, sample pod, due []pod) (Result, error) {
	before := map[string]outcome{}
	urls, ca := sample.sidecars.Monitors()
	i := slices.IndexFunc(due, func(pod pod) bool { return pod.sidecars.MakesLogins() && pod.ready() })
	if i < 0 {
		urls = nil
	}
	for _, url := range urls {
		tried, err := p.tryLogin(ctx, due[i], url, ca)
		if err != nil {
			return p.withdraw(ctx, p.waitFor(err.Error(), Blocked))
		}
		if !tried.Served {
			p.warn(ctx, "LoginDown", "already, "+tried.failure)
		}
		before[digest(url)] = tried
	}
	p.progress.Logins = before
	p.progress.Moved = p.clusterTime(time.Now())
	return Result{State: Renewing, Why: "its logins have been tried", Again: time.Millisecond}, p.save(ctx)
}

// checkLogins says which login fails in a new pod, and works without the rollout. One that fails anyway is only reported.
func (p *plane) checkLogins(ctx context.Context, fresh pod, allFresh []pod) (why string, _ error) {
	urls, ca := fresh.sidecars.Monitors()
	for _, url := range urls {
		now, err := p.tryLogin(ctx, fresh, url, ca)
		if err != nil {
			return "", err
		} else if now.failure == "" {
			continue
		}
		without, err := p.withoutRollout(ctx, allFresh, url, ca, now)
		if err == nil && now.worseThan(without) {
			now, err = p.tryLogin(ctx, fresh, url, ca) // the provider may have come back between the two
		}
		switch {
		case err != nil:
			return "", err
		case now.worseThan(without):
			return now.failure, nil
		case now.failure != "":
			p.warn(ctx, "LoginDown", "not because of this rollout, "+now.failure)
		}
	}
	return "", nil
}

// withoutRollout returns how a login fares in a pod that is old, or has been checked. That tells a provider which has gone down
// meanwhile. Without such a pod, it goes by how the login fared at the beginning.
func (p *plane) withoutRollout(ctx context.Context, fresh []pod, url, ca string, now outcome) (outcome, error) {
	i := slices.IndexFunc(p.pods, func(other pod) bool {
		unchecked := slices.ContainsFunc(fresh, func(f pod) bool { return f.UID == other.UID }) && !slices.Contains(p.progress.Checked, other.UID)
		return other.sidecars.MakesLogins() && other.ready() && !unchecked
	})
	switch {
	case now.Probe == passed: // so the provider is up, and only the running sidecar fails
	case i >= 0:
		return p.tryLogin(ctx, p.pods[i], url, ca)
	case len(where(fresh, func(f pod) bool { return f.sidecars.MakesLogins() })) > 1 && p.progress.Soaked:
		return outcome{}, nil // these pods have passed before, and none is left to compare them with
	}
	return p.progress.Logins[digest(url)], nil
}
