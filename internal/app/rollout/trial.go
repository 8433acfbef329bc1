package rollout

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	trialPrefix = "kegress-trial-"
	// maxTrials bounds a trial pod's containers. A control plane has about six different sidecars.
	maxTrials = 12
	// pullPatience lets a registry's fault pass, unless the timeout is shorter.
	pullPatience = time.Minute
)

// podLike returns a pod that pulls, is placed and preempts as the least of the control plane's own does. No Service selects it.
func (p *plane) podLike(containers ...core.Container) *core.Pod {
	spec := core.PodSpec{RestartPolicy: core.RestartPolicyNever, AutomountServiceAccountToken: new(false), Containers: containers}
	for i := range containers {
		c := &containers[i]
		c.Name = fmt.Sprint("trial-", i)
		c.TerminationMessagePolicy = core.TerminationMessageFallbackToLogsOnError
		c.Resources.Requests = core.ResourceList{core.ResourceCPU: resource.MustParse("1m"), core.ResourceMemory: resource.MustParse("10Mi")}
		c.SecurityContext = restricted()
	}
	if len(p.pods) > 0 {
		priority := func(p pod) int32 { return *cmp.Or(p.Spec.Priority, new(int32)) }
		own := slices.MinFunc(p.pods, func(a, b pod) int { return cmp.Compare(priority(a), priority(b)) }).Spec
		spec.ServiceAccountName = own.ServiceAccountName
		spec.ImagePullSecrets = own.ImagePullSecrets
		spec.Tolerations = own.Tolerations
		spec.NodeSelector = own.NodeSelector
		spec.PriorityClassName = own.PriorityClassName
		if own.Affinity != nil {
			spec.Affinity = &core.Affinity{NodeAffinity: own.Affinity.NodeAffinity}
		}
	}
	return &core.Pod{Spec: spec}
}

// restricted meets the Pod Security Standard of that name.
func restricted() *core.SecurityContext {
	return &core.SecurityContext{
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &core.Capabilities{Drop: []core.Capability{"ALL"}},
		SeccompProfile:           &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
	}
}

func (p *plane) trialName() string { return trialPrefix + p.want.Digest() }

// tryImage has the wanted image read each due sidecar's command line, in a pod of its own. It returns no State once that has worked.
func (p *plane) tryImage(ctx context.Context, due []pod) (Result, error) {
	i := slices.IndexFunc(p.trials, func(trial *core.Pod) bool { return trial.Name == p.trialName() })
	if i < 0 {
		return busy("the image is tried"), p.createTrial(ctx, due)
	}
	trial := p.trials[i]
	age := p.now.Sub(trial.CreationTimestamp.Time)
	if trial.DeletionTimestamp != nil || p.isOld(trial) {
		if time.Since(p.order.Permit) > p.pace.Timeout {
			return Result{State: Blocked, Why: "the last trial pod, " + trial.Name + ", does not go away"}, nil
		}
		return busy("the last trial pod is removed"), p.removeOldTrials(ctx)
	}
	passed, failure := judgeTrial(trial, age >= min(pullPatience, p.pace.Timeout))
	switch {
	case passed:
		return Result{}, nil
	case failure != "":
		return p.refuseImage(ctx, fmt.Sprintf("it cannot run %s: %s; it was not changed", p.want.Image, failure))
	case age < p.pace.Timeout:
		return busy("the image is tried"), nil
	}
	why := fmt.Sprintf("after %s, a pod to try %s is still %s; it was not changed", p.pace.Timeout, p.want.Image, trial.Status.Phase)
	return Result{State: Blocked, Why: why}, p.removeTrial(ctx)
}

// judgeTrial looks only at its own containers, since another webhook may have added some.
func judgeTrial(trial *core.Pod, pullsCount bool) (passed bool, failure string) {
	pending := 0
	for _, c := range trial.Spec.Containers {
		if !slices.Contains(c.Command, kegressPath) {
			continue
		}
		i := slices.IndexFunc(trial.Status.ContainerStatuses, func(s core.ContainerStatus) bool { return s.Name == c.Name })
		if i < 0 {
			return false, ""
		}
		status := trial.Status.ContainerStatuses[i]
		ended := status.State.Terminated
		switch f := faultOf(status); {
		case f != nil && (pullsCount || !f.ofRegistry()):
			return false, f.reason + ": " + f.message
		case ended == nil || trial.Status.Reason != "": // with a reason, its node has ended it
			pending++
		case ended.ExitCode != 0:
			return false, ended.Reason + ": " + ended.Message
		}
	}
	return pending == 0, ""
}

const kegressPath = "/usr/bin/kegress"

func (p *plane) createTrial(ctx context.Context, due []pod) error {
	had, _ := p.pinned(ctx) // without them, the old flags are tried too
	var containers []core.Container
	for _, pod := range due {
		for _, c := range p.want.Trials(pod.sidecars, had) {
			same := func(other core.Container) bool { return reflect.DeepEqual(c, other) }
			if len(containers) < maxTrials && !slices.ContainsFunc(containers, same) {
				containers = append(containers, c)
			}
		}
	}
	if len(containers) == 0 {
		containers = p.want.Trials(newPod(p.sampleOAuthPod()).sidecars, inject.Features{})
	}
	containers[0].ImagePullPolicy = core.PullAlways // not one that a node happens to have
	trial := p.podLike(containers...)
	trial.Name = p.trialName()
	trial.Spec.ActiveDeadlineSeconds = new(int64((p.pace.Timeout + time.Minute) / time.Second))
	err := withBody(p.create(pathOf(p.namespace.Name, "pods")), trial).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("a pod to try the image cannot be created: %w", err)
	}
	p.notify(ctx, "Trying", "checking that it can pull "+p.want.Image)
	return nil
}

// refuseImage holds a control plane, if the controller would otherwise try it again and again.
func (p *plane) refuseImage(ctx context.Context, why string) (Result, error) {
	if p.undo != nil { // the pods have settings that are neither proved nor wanted
		if err := p.removeTrial(ctx); err != nil {
			return Result{}, err
		}
		return p.putBack(ctx, why, *p.undo, p.want)
	}
	if p.hold != nil || p.declared.enrols(p.namespace) {
		p.hold = &hold{Declared: p.want.Digest(), Failed: true, Why: printable(why), At: p.now}
		if err := p.save(ctx); err != nil {
			return Result{}, err
		}
	}
	return Result{State: Failed, Why: why, held: p.hold != nil}, p.removeTrial(ctx)
}

func (p *plane) removeTrial(ctx context.Context) error {
	return p.removeTrials(ctx, func(trial *core.Pod) bool { return trial.Name == p.trialName() })
}

// removeOldTrials removes those that no step has come back for. A younger one may be a command's.
func (p *plane) removeOldTrials(ctx context.Context) error { return p.removeTrials(ctx, p.isOld) }

func (p *plane) isOld(trial *core.Pod) bool {
	seconds := trial.Spec.ActiveDeadlineSeconds
	return seconds != nil && p.now.Sub(trial.CreationTimestamp.Time) > time.Duration(*seconds)*time.Second
}

func (p *plane) removeTrials(ctx context.Context, which func(*core.Pod) bool) error {
	for _, trial := range p.trials {
		if trial.DeletionTimestamp != nil || !which(trial) {
			continue
		}
		if err := p.remove(ctx, meta.NewUIDPreconditions(string(trial.UID)), pathOf(trial.Namespace, "pods"), trial.Name); err != nil {
			return err
		}
	}
	return nil
}
