package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// renewOne takes the first of the due pods that can go now. Those that serve nobody come first.
func (p *plane) renewOne(ctx context.Context, due []pod) (Result, error) {
	at := p.progress
	rank := func(pod pod) int {
		return slices.Index([]bool{pod.UID == at.Evicted, pod.stuckOnKegress(), !pod.ready(), !pod.isAPIServer(), true}, true)
	}
	slices.SortFunc(due, func(a, b pod) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
	// Each new permit is worth one more attempt.
	if at.Evictions >= at.MaxEvictions && due[0].UID != at.Evicted && at.Moved.After(p.clusterTime(p.order.Permit)) {
		why := "new pods such as " + due[0].Name + " come out unchanged; see the webhook's log, and whether their template has a stamp"
		return Result{State: Blocked, Why: why}, nil
	}
	var why string
	for _, pod := range due {
		err := p.evict(ctx, pod, meta.DryRunAll)
		switch {
		case err == nil:
			return p.renew(ctx, pod, false)
		case apierrors.IsNotFound(err):
			return busy(pod.Name + " has gone"), nil
		case !apierrors.HasStatusCause(err, policy.DisruptionBudgetCause):
			return Result{}, fmt.Errorf("%s cannot be evicted: %w", pod.Name, err)
		}
		if must, err := p.mustDelete(ctx, pod); err != nil {
			return Result{}, err
		} else if must {
			return p.renew(ctx, pod, true)
		}
		why = cmp.Or(why, fmt.Sprintf("%s cannot be evicted: %v", pod.Name, err))
	}
	return p.waitFor(why, Blocked), nil
}

// mustDelete is for a pod that its budget will not let go. One whose own sidecar is stuck serves nobody, and up to
// OpenShift 4.19 it keeps its budget from ever being met again.
func (p *plane) mustDelete(ctx context.Context, old pod) (bool, error) {
	if old.stuckOnKegress() || !p.progress.Downtime {
		return old.stuckOnKegress(), nil
	}
	_, single, err := p.withoutSingles(ctx, []pod{old})
	return single != "", err
}

// renew writes down what it is about to do, so that whoever steps next waits for the successor.
func (p *plane) renew(ctx context.Context, old pod, byDeleting bool) (Result, error) {
	if at := p.progress; at.Evicted != old.UID {
		at.Evicted = old.UID
		at.Evictions++
		at.Moved = p.now
		at.SoakFrom = time.Time{}
		at.Soaked = false
		if at.Awaited == nil {
			at.Awaited = map[string]int{}
		}
		// A pod that was unready for a reason of its own may have a successor like it.
		sound := where(p.pods, func(peer pod) bool {
			return peer.workload() == old.workload() && (peer.ready() || peer.stuckOnKegress())
		})
		at.Awaited[old.workload()] = max(at.Awaited[old.workload()], len(sound))
		if err := p.save(ctx); err != nil {
			return Result{}, err
		}
		p.notify(ctx, "Renewing", "renewing "+old.Name)
	}
	var err error
	if byDeleting {
		p.notify(ctx, "Deleting", "deleting "+old.Name+", which its disruption budget will not let go")
		err = p.remove(ctx, meta.NewUIDPreconditions(string(old.UID)), pathOf(old.Namespace, "pods"), old.Name)
	} else {
		err = p.evict(ctx, old)
	}
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, policy.DisruptionBudgetCause) {
		err = nil // the next step sees what has become of it
	}
	return busy("renewing " + old.Name), err
}

func (p *plane) evict(ctx context.Context, old pod, dryRun ...string) error {
	eviction := policy.Eviction{
		TypeMeta:      meta.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    meta.ObjectMeta{Name: old.Name},
		DeleteOptions: &meta.DeleteOptions{Preconditions: meta.NewUIDPreconditions(string(old.UID)), DryRun: dryRun},
	}
	return withBody(p.create(pathOf(old.Namespace, "pods"), old.Name, "eviction").MaxRetries(0), eviction).Do(ctx).Error()
}

// awaitSuccessors returns no State once each workload has as many ready pods as it had.
func (p *plane) awaitSuccessors(ctx context.Context) (Result, error) {
	if i := slices.IndexFunc(p.dialers, func(old *core.Pod) bool { return old.UID == p.progress.Evicted && !lives(old) }); i >= 0 {
		return p.waitFor(p.dialers[i].Name+" has yet to stop", Blocked), nil // and the proxy's Service must outlast it
	}
	for _, workload := range slices.Sorted(maps.Keys(p.progress.Awaited)) {
		peers := where(p.pods, func(pod pod) bool { return pod.workload() == workload })
		unready := where(peers, func(pod pod) bool { return !pod.readyFor(steadyFor, p.now) })
		if len(peers)-len(unready) >= p.progress.Awaited[workload] {
			continue
		}
		if len(unready) > 0 {
			return p.awaitReady(unready), nil
		}
		result := p.waitFor("a pod of "+workload+" has no successor", Blocked)
		if result.State == Renewing {
			return result, nil
		}
		delete(p.progress.Awaited, workload) // it may have been scaled down, so the next attempt goes on
		return result, p.save(ctx)
	}
	return Result{}, nil
}

// awaitReady puts nothing back for a pod in which kegress runs. But nor is that pod's trouble known to be its own.
func (p *plane) awaitReady(unready []pod) Result {
	for _, pod := range unready {
		if pod.ready() {
			return busy(pod.Name + " has only just become ready")
		}
		if !p.progress.Back && p.isNew(pod) && !pod.hasOwnTrouble() && pod.stuck() == nil {
			return p.waitFor(pod.Name+" is not ready, although its sidecars run", Failed)
		}
	}
	return p.waitFor(unready[0].Name+" is not ready", Blocked)
}

// withoutSingles drops the pods whose budget never allows an eviction, as with one replica, and names one of them.
func (p *plane) withoutSingles(ctx context.Context, due []pod) (others []pod, why string, _ error) {
	if len(due) == 0 {
		return nil, "", nil
	}
	others = slices.Clone(due)
	path := "/apis/policy/v1/namespaces/" + p.namespace.Name + "/poddisruptionbudgets"
	err := eachPage(ctx, p.api, path, "", func(page *policy.PodDisruptionBudgetList) {
		for _, budget := range page.Items {
			selector, err := meta.LabelSelectorAsSelector(budget.Spec.Selector)
			if s := budget.Status; err != nil || s.ExpectedPods == 0 || s.DesiredHealthy < s.ExpectedPods {
				continue
			}
			others = slices.DeleteFunc(others, func(pod pod) bool {
				single := selector.Matches(labels.Set(pod.Labels)) && !pod.stuckOnKegress()
				if single {
					why = fmt.Sprintf("the disruption budget %s never allows an eviction of %s; it needs allow-downtime", budget.Name, pod.Name)
				}
				return single
			})
		}
	})
	return others, why, err
}
