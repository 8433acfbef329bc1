package rollout

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kegress/kegress/internal/app/inject"
)

// pinned returns the features that new pods get. They have no image if the namespace has no pin.
func (p *plane) pinned(ctx context.Context) (inject.Features, error) {
	if p.RolledOut == nil {
		return inject.Features{}, nil
	}
	return inject.Pinned(ctx, p.readJSON, *p.RolledOut)
}

// putBack returns the namespace to an earlier enrolment, and holds it against the features that failed.
func (p *plane) putBack(ctx context.Context, why string, to enrolment, failed inject.Features) (Result, error) {
	back := &progress{Back: true, Moved: p.now, MaxEvictions: len(p.pods) + spareEvictions}
	same := to.RolledOut != nil && is(p.RolledOut, *to.RolledOut) // so no pod has anything better to go back to
	if p.progress != nil && !same {
		back.Downtime = p.progress.Downtime
		back.Awaited = p.progress.Awaited
	}
	if to.RolledOut == nil {
		to = takenOut(to) // without a pin, an enrolled namespace would get the very same again
	}
	p.enrolment = to
	p.undo = nil
	p.progress = back
	p.hold = &hold{Declared: failed.Digest(), Failed: true, Why: printable(why), At: p.now}
	if err := p.save(ctx); err != nil {
		return Result{}, err
	}
	p.warn(ctx, "PuttingBack", "failed, and is put back: "+why)
	return busy("it is put back"), nil
}

// takenOut is the enrolment with which pods get HyperShift's sidecars. An operator's own label that says so stays.
func takenOut(e enrolment) enrolment {
	if e.Label == nil || e.labelled(inject.Enabled) {
		return enrolment{Label: new(inject.RolledBack)}
	}
	return enrolment{Label: e.Label}
}

// isOut reports whether a rollback has nothing to do.
func (p *plane) isOut() bool {
	enrolled := p.labelled(inject.Enabled) || p.declared != nil && p.declared.enrols(p.namespace)
	dueAgain := p.labelled(inject.RolledBack) && p.hold != nil && (p.hold.Failed || !p.hold.keepsFrom(p.want))
	recorded := p.RolledOut != nil || p.undo != nil || p.progress != nil || p.kept != nil
	return !enrolled && !dueAgain && !recorded && !slices.ContainsFunc(p.pods, pod.runsKegress)
}

// takeOut begins a rollback. It replaces whatever it cannot read of the record.
func (p *plane) takeOut(ctx context.Context) (Result, error) {
	if p.undeclared != nil && !lasts(p.undeclared) && time.Since(p.order.Permit) < webhookPatience {
		return Result{}, p.undeclared // for a while, since without it the hold lasts until a release
	}
	p.record, _ = readRecord(p.namespace)
	if err := p.readPods(ctx); err != nil || p.isOut() {
		return Result{State: Held}, err
	}
	p.enrolment = takenOut(p.enrolment)
	p.undo = nil
	p.progress = &progress{Back: true, Moved: p.now, Downtime: p.pace.AllowDowntime, MaxEvictions: len(p.pods) + spareEvictions}
	p.hold = &hold{Why: "it was rolled back", At: p.now}
	if p.undeclared == nil {
		p.hold.Declared = p.want.Digest()
	}
	return busy("it is rolled back"), p.save(ctx)
}

// finishRollback takes the steps of the way back, and none forward. The controller may have taken the last one.
func (p *plane) finishRollback(ctx context.Context) (_ Result, err error) {
	if p.record, err = readRecord(p.namespace); err != nil {
		return Result{}, err
	}
	if p.progress != nil && p.progress.Back {
		return p.step(ctx)
	}
	if err := p.readPods(ctx); err != nil {
		return Result{}, err
	}
	switch left := where(p.pods, pod.runsKegress); {
	case p.RolledOut != nil:
		return Result{State: Blocked, Why: "it has been rolled out again meanwhile"}, nil
	case len(left) > 0:
		return Result{State: Blocked, Why: left[0].Name + " still runs kegress"}, nil
	}
	_, err = p.keepObjects(ctx)
	return Result{State: Held}, err
}

// goBack renews each pod that runs kegress otherwise than the pin says. It needs no permit, no window and no webhook.
func (p *plane) goBack(ctx context.Context) (Result, error) {
	to, err := p.pinned(ctx)
	if err != nil {
		return Result{}, err
	}
	if err := p.readPods(ctx); err != nil {
		return Result{}, err
	}
	// That frees kube-apiserver's calls at once. The pods do not wait for it.
	proxy, proxyErr := p.awaitProxy(ctx, to)
	if apierrors.IsConflict(proxyErr) {
		return Result{}, proxyErr
	}
	due := where(p.pods, func(pod pod) bool {
		return pod.runsKegress() && !pod.isProxy() && (p.RolledOut == nil || !pod.sidecars.Has(to))
	})
	var left string
	due = slices.DeleteFunc(due, func(pod pod) bool {
		if pod.workload() == "" {
			left = pod.Name + " is left as it is: nothing would create it again"
		}
		return pod.workload() == ""
	})
	if !p.progress.Downtime {
		var single string
		if due, single, err = p.withoutSingles(ctx, due); err != nil {
			return Result{}, err
		} else if single != "" {
			left = single
		}
	}
	var result Result
	if !slices.ContainsFunc(due, pod.stuckOnKegress) {
		result, err = p.awaitSuccessors(ctx)
	}
	if err == nil && result.State == "" && len(due) > 0 {
		result, err = p.renewOne(ctx, due)
	}
	if err == nil && result.State == "" {
		result, err = proxy, proxyErr
	}
	switch {
	case err != nil || result.State == Renewing:
		return result, err
	case result.State != "":
		return p.stalledOnTheWayBack(ctx, result)
	}
	return p.arriveBack(ctx, left)
}

// stalledOnTheWayBack keeps trying, unless that would stand in the way of another rollout.
func (p *plane) stalledOnTheWayBack(ctx context.Context, stalled Result) (Result, error) {
	if p.undeclared == nil && !p.hold.keepsFrom(p.want) || p.overridden() {
		p.progress = nil
		return busy("the way back is given up"), p.save(ctx)
	}
	if p.hold != nil && p.hold.Failed {
		stalled.State = Failed
		stalled.Why = p.hold.Why + "; it could not be put back: " + stalled.Why
	}
	return stalled, nil
}

func (p *plane) arriveBack(ctx context.Context, left string) (Result, error) {
	p.progress = nil
	failed := p.hold != nil && p.hold.Failed
	switch stuck := where(p.pods, pod.stuckOnKegress); {
	case failed && left != "":
		p.hold.Why += "; it could not be put back: " + left
	case failed && len(stuck) > 0:
		p.hold.Why += "; it has no earlier settings with which " + stuck[0].Name + " starts, so roll it back"
	case failed:
		p.hold.Why += "; it was put back"
	}
	if err := p.save(ctx); err != nil {
		return Result{}, err
	}
	if left != "" && !failed {
		return Result{State: Blocked, Why: left}, nil
	}
	return busy("it is back"), nil // and the next step says whether it stays so
}

// release lets the controller take a control plane again, in its own time.
func (p *plane) release(ctx context.Context) (_ Result, err error) {
	if p.record, err = readRecord(p.namespace); err != nil {
		return Result{}, err
	}
	if p.hold == nil && !p.labelled(inject.RolledBack) {
		return Result{State: Current}, nil
	}
	p.hold = &hold{Released: true}
	if err := p.save(ctx); err != nil {
		return Result{}, err
	}
	p.notify(ctx, "Released", "released")
	return Result{State: Current}, nil
}
