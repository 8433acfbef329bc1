package rollout

import (
	"context"
	"fmt"

	"github.com/kegress/kegress/internal/app/inject"
)

// describeRollout says what the steps would do, and changes nothing.
func (p *plane) describeRollout(ctx context.Context) (result Result, err error) {
	if p.record, err = readRecord(p.namespace); err != nil {
		return result, err
	}
	if _, err := inject.KeptOut(p.namespace.Labels); err != nil {
		return result, refusal{err}
	}
	if p.labelled(inject.Disabled) && !p.overridden() {
		return p.skipped(), nil
	}
	if p.undeclared != nil {
		return result, p.undeclared
	}
	if err := p.readPods(ctx); err != nil {
		return result, err
	}
	due, left := p.sort()
	if result, err = p.needsDowntime(ctx, due); err != nil {
		return result, err
	} else if result.State != "" {
		p.notify(ctx, "", "would be left as it is: "+result.Why)
	} else if len(due) > 0 || p.undo != nil || !p.pinnedAsWanted() || !p.declared.enrols(p.namespace) {
		p.notify(ctx, "", fmt.Sprintf("would get %s, and have %d pods renewed", p.want.Image, len(due)))
	}
	for _, why := range left {
		p.notify(ctx, "", why)
	}
	return Result{State: Current}, nil
}

func (p *plane) describeRollback(ctx context.Context) (Result, error) {
	p.record, _ = readRecord(p.namespace)
	err := p.readPods(ctx)
	if err == nil && !p.isOut() {
		p.notify(ctx, "", fmt.Sprintf("would be taken out, and have %d pods renewed", len(where(p.pods, pod.runsKegress))))
	}
	return Result{State: Current}, err
}
