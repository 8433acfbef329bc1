package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	// The label's values. Unlike the operator's own "disabled", the last does not keep the next rollout away.
	enabled, disabled, rolledBack = "enabled", "disabled", "rolled-back"
	// undoAnnotation has a namespace's enrolment from before a rollout, until that has ended. So the next can put it back too.
	undoAnnotation = "kegress-rollout-undo"
)

// enrolment is all that a rollout changes on a namespace. Nil is absent.
type enrolment struct {
	Label     *string `json:"label"`
	RolledOut *string `json:"rolledOut"`
}

// job is the work on one control plane.
type job struct {
	*run
	namespace core.Namespace
	renewed   int
	// down holds the monitored URLs that failed before.
	down map[string]bool
}

func (j *job) tell(text string) { j.say(j.namespace.Name, text) }

func lookUp(m map[string]string, key string) *string {
	if value, ok := m[key]; ok {
		return &value
	}
	return nil
}

func (j *job) before() (e enrolment) {
	if json.Unmarshal([]byte(j.namespace.Annotations[undoAnnotation]), &e) != nil {
		e = enrolment{lookUp(j.namespace.Labels, inject.Label), lookUp(j.namespace.Annotations, inject.RolledOut)}
	}
	return e
}

func (j *job) enrol(ctx context.Context, e enrolment, undo *enrolment) error {
	annotations := map[string]*string{inject.RolledOut: e.RolledOut, undoAnnotation: nil}
	if undo != nil {
		text, _ := json.Marshal(undo) // these are strings
		annotations[undoAnnotation] = new(string(text))
	}
	patch := map[string]map[string]map[string]*string{"metadata": {"labels": {inject.Label: e.Label}, "annotations": annotations}}
	var patched core.Namespace
	err := withBody(j.Patch(types.MergePatchType).Resource("namespaces").Name(j.namespace.Name), patch).Do(ctx).Into(&patched)
	if err == nil {
		j.namespace = patched
	}
	return err
}

// forward gives the namespace its wanted features, or leaves it as it was.
func (j *job) forward(ctx context.Context) error {
	want, _ := j.settings.Wanted(j.namespace.Name, j.namespace.Annotations) // rollOut has checked them
	due := func(p *core.Pod) bool {
		state := j.judge(p, want)
		return state.State == stale || state.State == hypershift && !state.refused
	}
	pods, err := j.pods(ctx)
	if err != nil {
		return err
	}
	before, after := j.before(), enrolment{new(enabled), new(want.Text())}
	_, unfinished := j.namespace.Annotations[undoAnnotation]
	for _, p := range pods {
		if state := j.judge(p, want); state.refused {
			j.leave(p, state.Why)
		}
	}
	switch n := count(pods, due); {
	case n == 0 && !unfinished && j.namespace.Labels[inject.Label] == enabled && j.namespace.Annotations[inject.RolledOut] == want.Text():
		return nil
	case j.dryRun:
		j.tell(fmt.Sprintf("would get %s, and have %d pods renewed", want.Image, n))
		return nil
	}
	j.tell("checking that it can pull " + want.Image)
	if err := j.provePull(ctx, want.Image, pods); err != nil && unfinished {
		return j.putBack(ctx, err, before, want)
	} else if err != nil {
		return fmt.Errorf("%w; it was not changed", err)
	}
	j.noteWhatIsDown(ctx, pods, due)
	if err = j.enrol(ctx, after, &before); err != nil {
		return err
	}
	if err = j.proveWebhook(ctx, want, pods); err == nil {
		err = j.renew(ctx, due, func(p *core.Pod) error { return j.checkLogins(ctx, p) })
	}
	if err != nil {
		return j.putBack(ctx, err, before, want)
	}
	return j.enrol(ctx, after, nil)
}

// putBack returns cause, with what became of the control plane.
func (j *job) putBack(ctx context.Context, cause error, before enrolment, failed inject.Features) error {
	if ctx.Err() != nil {
		return cause
	}
	j.tell("failed, and is put back: " + cause.Error())
	// Without a rollout's pin, an enrolled namespace would get the very same again.
	if before.RolledOut == nil && j.enrols(before.Label) {
		before.Label = j.optOut()
	}
	err := j.enrol(ctx, before, &before)
	if same := before.RolledOut != nil && *before.RolledOut == failed.Text(); err == nil && !same {
		err = j.renew(ctx, func(p *core.Pod) bool { return p.Annotations[inject.Stamp] == failed.Digest() }, nil)
	}
	if err == nil {
		err = j.enrol(ctx, before, nil)
	}
	if err != nil {
		return errors.Join(cause, fmt.Errorf("it could not be put back: %w", err))
	}
	return fmt.Errorf("%w; it was put back", cause)
}

func (j *job) enrols(label *string) bool {
	all := labels.Set{}
	maps.Copy(all, j.namespace.Labels)
	if delete(all, inject.Label); label != nil {
		all[inject.Label] = *label
	}
	return j.policy.Matches(all)
}

// optOut returns the label that keeps the namespace out.
func (j *job) optOut() *string {
	switch {
	case j.namespace.Labels[inject.Label] == disabled:
		return new(disabled)
	case j.enrols(nil):
		return new(rolledBack)
	}
	return nil
}

// backward gives it HyperShift's sidecars.
func (j *job) backward(ctx context.Context) error {
	had, err := j.settings.InForce(j.namespace.Name, j.namespace.Annotations)
	if err != nil {
		had = j.settings.All
	}
	due := func(p *core.Pod) bool { return j.judge(p, had).Image != "" }
	pods, err := j.pods(ctx)
	switch n := count(pods, due); {
	case err != nil, n == 0 && !j.policy.Matches(labels.Set(j.namespace.Labels)) && j.namespace.Annotations[inject.RolledOut] == "":
		return err
	case j.dryRun:
		j.tell(fmt.Sprintf("would be taken out, and have %d pods renewed", n))
		return nil
	}
	if err := j.enrol(ctx, enrolment{Label: j.optOut()}, nil); err != nil {
		return err
	}
	return j.renew(ctx, due, nil)
}

func count(pods []*core.Pod, is func(*core.Pod) bool) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(p *core.Pod) bool { return !is(p) }))
}
