package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

const (
	pollEvery = time.Second
	// steadyFor is how long a new pod must stay ready. A sidecar has no probe, so one that exits at once is ready for a moment.
	steadyFor = 2 * time.Second
	// maxTries is for a successor that is no better, as when the webhook missed it.
	maxTries = 3
)

// final is an error that waiting does not mend.
type final struct{ error }

// await polls until check returns nil or a final error. Otherwise it returns the last.
func await(ctx context.Context, within time.Duration, check func() error) error {
	for deadline := time.Now().Add(within); ; {
		err := check()
		if stop, ok := errors.AsType[final](err); ok {
			return stop.error
		} else if err == nil {
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("after %s, %w", within, err)
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (j *job) pods(ctx context.Context) (pods []*core.Pod, err error) {
	err = eachPage(ctx, j.api, podsOf(j.namespace.Name), "", func(page *core.PodList) {
		for i := range page.Items {
			if concerns(&page.Items[i]) {
				pods = append(pods, &page.Items[i])
			}
		}
	})
	return pods, err
}

// workload names what would replace a pod, whichever of a Deployment's ReplicaSets does. It is empty if nothing would.
func workload(p *core.Pod) string {
	if owner := meta.GetControllerOf(p); owner != nil && owner.Kind != "Job" {
		return strings.TrimSuffix(owner.Name, "-"+p.Labels["pod-template-hash"])
	}
	return ""
}

func (j *job) leave(p *core.Pod, why string) {
	j.left.Add(1)
	j.tell(p.Name + " is left as it is: " + why)
}

// renew evicts each pod that is due, one at a time, and those that are unready first. check, if set, judges each pod that is not due.
func (j *job) renew(ctx context.Context, due func(*core.Pod) bool, check func(*core.Pod) error) error {
	done, inVain := map[types.UID]bool{}, 0
	for {
		pods, err := j.pods(ctx)
		if err != nil {
			return err
		}
		var next *core.Pod
		for _, p := range pods {
			switch {
			case done[p.UID]:
			case due(p):
				if next == nil || isReady(next) && !isReady(p) {
					next = p
				}
			case check != nil:
				if done[p.UID], err = true, check(p); err != nil {
					return err
				}
			}
		}
		if next == nil {
			return nil
		}
		done[next.UID] = true
		if why, err := j.whyNotEvict(ctx, next); err != nil {
			return err
		} else if why != "" {
			j.leave(next, why)
			continue
		}
		successor, err := j.replace(ctx, next, pods)
		if err != nil {
			return err
		}
		if j.renewed++; due(successor) {
			if inVain++; inVain == maxTries {
				return fmt.Errorf("new pods such as %s come out unchanged; see the webhook's log, and whether the image is in the pod's template", successor.Name)
			}
		}
	}
}

func (j *job) whyNotEvict(ctx context.Context, p *core.Pod) (why string, _ error) {
	if workload(p) == "" {
		return "nothing would create it again", nil
	}
	err := eachPage(ctx, j.api, "/apis/policy/v1/namespaces/"+p.Namespace+"/poddisruptionbudgets", "", func(page *policy.PodDisruptionBudgetList) {
		for _, budget := range page.Items {
			selector, err := meta.LabelSelectorAsSelector(budget.Spec.Selector)
			if s := budget.Status; err == nil && selector.Matches(labels.Set(p.Labels)) && isReady(p) && s.ExpectedPods > 0 && s.DesiredHealthy >= s.ExpectedPods {
				why = "the disruption budget " + budget.Name + " never allows an eviction; delete the pod when it may be down"
			}
		}
	})
	return why, err
}

// replace evicts old, and returns its successor once that is ready. If old was not, for a reason of its own, that is not asked.
func (j *job) replace(ctx context.Context, old *core.Pod, before []*core.Pod) (successor *core.Pod, _ error) {
	j.tell("renewing " + old.Name)
	eviction := policy.Eviction{
		TypeMeta: meta.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: meta.ObjectMeta{Name: old.Name},
		DeleteOptions: &meta.DeleteOptions{Preconditions: meta.NewUIDPreconditions(string(old.UID))},
	}
	if err := await(ctx, j.timeout, func() error {
		err := withBody(j.create(podsOf(old.Namespace), old.Name, "eviction").MaxRetries(0), eviction).Do(ctx).Error()
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return fmt.Errorf("%s cannot be evicted: %w", old.Name, err)
	}); err != nil {
		return nil, err
	}
	var readySince time.Time
	err := await(ctx, j.timeout, func() error {
		pods, err := j.pods(ctx)
		i := slices.IndexFunc(pods, func(p *core.Pod) bool {
			return workload(p) == workload(old) && !slices.ContainsFunc(before, func(b *core.Pod) bool { return b.UID == p.UID })
		})
		if i < 0 {
			return cmp.Or(err, fmt.Errorf("%s has no successor", old.Name))
		}
		switch successor = pods[i]; {
		case stuck(successor) != "":
			return final{fmt.Errorf("%s does not start: %s", successor.Name, stuck(successor))}
		case !isReady(old) && stuck(old) == "":
			return nil
		case !isReady(successor):
			readySince = time.Time{}
		case readySince.IsZero():
			readySince = time.Now()
		case time.Since(readySince) >= steadyFor:
			return nil
		}
		return fmt.Errorf("%s is not ready", successor.Name)
	})
	return successor, err
}
