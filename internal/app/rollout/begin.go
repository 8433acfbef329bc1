package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/app/inject"
)

// sort returns the pods whose own sidecars the wanted features would change, and says which of those cannot be renewed.
func (p *plane) sort() (due []pod, left []string) {
	for _, pod := range p.pods {
		if pod.sidecars.Has(p.want) {
			continue
		}
		if why := whyLeft(p.declared, p.want, pod); why != "" {
			left = append(left, pod.Name+" is left as it is: "+why)
		} else {
			due = append(due, pod)
		}
	}
	return due, left
}

func whyLeft(declared *Declaration, want inject.Features, p pod) string {
	if p.workload() == "" {
		return "nothing would create it again"
	}
	return whyRefused(declared, want, p)
}

func whyRefused(declared *Declaration, want inject.Features, p pod) string {
	if p.runsKegress() {
		return ""
	}
	if err := declared.settings.Refuses(p.sidecars, want); err != nil {
		return "the webhook leaves it alone: " + err.Error()
	}
	return ""
}

// begin is for a control plane in which no rollout of the wanted features is under way.
func (p *plane) begin(ctx context.Context) (Result, error) {
	due, left := p.sort()
	if p.RolledOut == nil && p.undo == nil && p.declared.enrols(p.namespace) { // so its pods have got kegress untried
		if why := p.whyNotStarting(p.asWanted()); why != "" {
			return p.putBack(ctx, why, p.enrolment, p.want)
		}
	}
	if len(due) == 0 && p.undo == nil && p.declared.enrols(p.namespace) {
		if result, err := p.adopt(ctx, left); err != nil || result.State != "" {
			return result, err
		}
	}
	if result, err := p.needsDowntime(ctx, due); err != nil || result.State != "" {
		return result, err
	}
	if result := p.needsLeave(); result.State != "" {
		return result, p.removeOldTrials(ctx)
	}
	if result, err := p.tryImage(ctx, due); err != nil || result.State != "" {
		return result, err
	}
	next := p.newProgress(due)
	if p.want.HasProxy() {
		var err error
		if next.NodeAnswers, err = p.prepareProxy(ctx); err != nil {
			return Result{}, cmp.Or(p.removeTrial(ctx), err)
		}
	}
	if p.undo == nil {
		p.undo = new(p.enrolment)
	} else { // what is declared has changed half way, and the way back is still the same
		next.Began = p.progress.Began
		next.Evictions = p.progress.Evictions
		next.MaxEvictions += p.progress.Evictions
		next.Awaited = p.progress.Awaited
	}
	p.progress = next
	if err := p.pin(ctx); err != nil {
		return Result{}, err
	}
	p.notify(ctx, "Begun", fmt.Sprintf("it gets %s, and has %d pods to renew", p.want.Image, len(due)))
	return busy("it has begun"), p.removeTrial(ctx)
}

func (p *plane) newProgress(due []pod) *progress {
	next := &progress{Began: p.now, Moved: p.now, Downtime: p.pace.AllowDowntime, MaxEvictions: len(due) + spareEvictions}
	for _, pod := range due {
		if pod.stuck() != nil && !pod.runsKegress() {
			next.Broken = append(next.Broken, pod.workload())
		}
	}
	return next
}

// pin enrols the namespace with the wanted features, which its new pods then get whatever is declared later.
func (p *plane) pin(ctx context.Context) error {
	text, secret := p.want.Pin(p.declared.Namespace)
	if secret != "" {
		if err := p.storeSecret(ctx, secret); err != nil {
			return err
		}
	}
	p.enrolment = enrolment{new(inject.Enabled), &text}
	p.hold = nil
	return p.save(ctx)
}

// adopt is for an enrolled control plane with no pod to renew. If its pods show that the wanted features work, it is pinned
// to those, and nothing else is tried: what is wrong there was not brought by this rollout.
func (p *plane) adopt(ctx context.Context, left []string) (Result, error) {
	ours := p.asWanted()
	if p.RolledOut == nil {
		return p.adoptNew(ctx, ours, left)
	}
	shown := len(ours) > 0 && (!p.want.HasProxy() || slices.ContainsFunc(ours, pod.isProxy))
	if !p.pinnedAsWanted() && !shown {
		return Result{}, nil
	}
	if !p.pinnedAsWanted() || p.hold != nil {
		if err := p.pin(ctx); err != nil {
			return Result{}, err
		}
	}
	return p.settled(left), p.removeOldTrials(ctx)
}

func (p *plane) asWanted() []pod {
	return where(p.pods, func(pod pod) bool { return pod.runsKegress() && pod.sidecars.Has(p.want) })
}

// adoptNew is for one that the webhook's policy has enrolled, so that its pods have got kegress untried.
func (p *plane) adoptNew(ctx context.Context, ours []pod, left []string) (Result, error) {
	result := p.settled(left)
	steady := func(pod pod) bool { return pod.readyFor(steadyFor, p.now) }
	switch {
	case slices.ContainsFunc(ours, pod.stuckOnKegress):
		return busy(result.Why), nil // the registry may yet answer
	case slices.ContainsFunc(ours, steady):
		return result, p.pin(ctx)
	case slices.ContainsFunc(ours, pod.ready):
		result.Again = steadyFor
	}
	if p.hold == nil {
		return result, nil
	}
	p.hold = nil
	return result, p.save(ctx)
}

// settled is the result when there is nothing more to do.
func (p *plane) settled(left []string) Result {
	for _, pod := range where(p.pods, pod.stuckOnKegress) {
		left = append(left, fmt.Sprintf("%s does not start: %s", pod.Name, pod.stuck()))
	}
	if len(left) > 0 {
		return Result{State: Blocked, Why: strings.Join(left, "; ")}
	}
	return Result{State: Current}
}

// needsDowntime keeps a rollout from beginning that could not be finished. The pod would otherwise change at its next restart, untried.
func (p *plane) needsDowntime(ctx context.Context, due []pod) (Result, error) {
	if p.pace.AllowDowntime {
		return Result{}, nil
	}
	_, why, err := p.withoutSingles(ctx, due)
	if err != nil || why == "" {
		return Result{}, err
	}
	return Result{State: Waiting, Why: why}, nil
}

// needsLeave says why no pod may be renewed now.
func (p *plane) needsLeave() Result {
	opens := p.pace.NextWindow(p.now)
	switch {
	case p.order.byHand:
	case p.pace.Paused:
		return Result{State: Waiting, Why: "rollouts are paused"}
	case opens.After(p.now):
		return Result{State: Waiting, Why: "its next window opens at " + opens.Format(time.RFC3339), Again: opens.Sub(p.now)}
	case p.order.Permit.IsZero():
		return Result{State: Due, Why: "it waits for its wave"}
	}
	return Result{}
}
