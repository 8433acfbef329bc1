package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

// webhookPatience lets the API server learn of a new label, and an upgraded webhook take over.
const webhookPatience = 15 * time.Second

// goForward is for a rollout of the wanted features that is under way, and against which nothing speaks so far.
func (p *plane) goForward(ctx context.Context) (Result, error) {
	if result, err := p.awaitProxy(ctx, p.want); err != nil || result.State != "" {
		return p.withdrawUnlessPassing(ctx, result, err)
	}
	due, left := p.sort()
	if !slices.ContainsFunc(due, pod.stuckOnKegress) {
		if result, err := p.awaitSuccessors(ctx); err != nil || result.State != "" {
			return result, err
		}
	}
	if len(due) == 0 && p.progress.Evictions > 0 {
		return p.finish(ctx, left)
	}
	p.progress.Downtime = p.progress.Downtime || p.pace.AllowDowntime
	if !p.progress.Downtime {
		if result, err := p.needsDowntime(ctx, due); err != nil || result.State != "" {
			return result, err
		}
	}
	if result := p.needsLeave(); result.State != "" {
		return result, nil
	}
	sample, result, err := p.askWebhook(ctx, p.sampleOAuthPod())
	switch {
	case err != nil || result.State != "":
		return p.withdrawUnlessPassing(ctx, result, err)
	case len(due) == 0:
		return p.finish(ctx, left)
	case p.progress.Logins == nil:
		return p.noteLogins(ctx, sample, due)
	}
	// kube-apiserver comes last, when all else has done well.
	if others := slices.DeleteFunc(slices.Clone(due), pod.isAPIServer); len(others) > 0 {
		due = others
	} else if result, err := p.needsNode(ctx, due); err != nil || result.State != "" {
		return result, err
	} else if _, result, err := p.askWebhook(ctx, p.sample(inject.APIServerApp, core.Container{Image: "hypershift"})); err != nil || result.State != "" {
		return p.withdrawUnlessPassing(ctx, result, err)
	}
	if result, err = p.renewOne(ctx, due); err != nil {
		return result, err
	}
	return p.withdraw(ctx, result)
}

// withdrawUnlessPassing leaves an error that may pass to the next step.
func (p *plane) withdrawUnlessPassing(ctx context.Context, result Result, err error) (Result, error) {
	if lasts(err) {
		result = Result{State: Blocked, Why: err.Error()}
	} else if err != nil {
		return Result{}, err
	}
	return p.withdraw(ctx, result)
}

// withdraw takes back a rollout that cannot go on, if it has yet to renew a pod. Pods would otherwise change at their next restart, untried.
func (p *plane) withdraw(ctx context.Context, result Result) (Result, error) {
	renewed := func(pod pod) bool { return p.isNew(pod) && !pod.isProxy() }
	if result.State == Renewing || p.progress.Evictions > 0 || slices.ContainsFunc(p.pods, renewed) {
		return result, nil
	}
	p.enrolment = *p.undo
	p.undo = nil
	p.progress = nil
	if p.labelled(inject.RolledBack) {
		p.hold = &hold{Released: true} // so that the controller comes back to it
	}
	result.Why += "; it was not changed"
	return result, p.save(ctx)
}

// sampleOAuthPod has the sidecars of the OAuth server's pod, and that server's proxy variables.
func (p *plane) sampleOAuthPod() *core.Pod {
	const operator = "/usr/bin/control-plane-operator"
	server := core.Container{Image: "hypershift"}
	for _, oauth := range where(p.pods, func(pod pod) bool { return pod.sidecars.MakesLogins() }) {
		for _, c := range oauth.Spec.Containers {
			if by := variable(c, "HTTPS_PROXY"); by != "" && !oauth.isSidecar(c.Name) {
				server.Env = []core.EnvVar{{Name: "HTTPS_PROXY", Value: by}, {Name: "NO_PROXY", Value: variable(c, "NO_PROXY")}}
			}
		}
	}
	return p.sample(inject.OAuthApp, server,
		core.Container{Image: "hypershift", Command: []string{operator, "konnectivity-https-proxy"}},
		core.Container{Image: "hypershift", Command: []string{operator, "konnectivity-socks5-proxy"}})
}

func (p *plane) sample(app string, containers ...core.Container) *core.Pod {
	sample := p.podLike(containers...)
	sample.GenerateName = trialPrefix
	sample.Labels = map[string]string{"app": app}
	return sample
}

// askWebhook has the API server show what it would make of a pod. It returns no State if that would get the wanted features.
func (p *plane) askWebhook(ctx context.Context, asked *core.Pod) (sample pod, _ Result, _ error) {
	var got core.Pod
	answer := withBody(p.create(pathOf(p.namespace.Name, "pods")).Param("dryRun", "All"), asked).Do(ctx)
	if err := answer.Into(&got); err != nil {
		return sample, Result{}, fmt.Errorf("a new pod cannot be created: %w", err)
	}
	sample = newPod(&got)
	var warnings []string
	for _, warning := range answer.Warnings() {
		if strings.HasPrefix(warning.Text, WebhookName) {
			warnings = append(warnings, warning.Text)
		}
	}
	var why string
	switch {
	case sample.sidecars.Has(p.want):
		if p.progress.Logins == nil && len(warnings) > 0 {
			p.warn(ctx, "NotMonitored", strings.Join(warnings, "; "))
		}
		return sample, Result{}, nil
	case len(warnings) > 0:
		why = "the webhook does not give pods their settings: " + strings.Join(warnings, "; ")
	case sample.runsKegress():
		why = "the webhook answers with other settings; it may be older than this command"
	default:
		why = "the webhook does not change this namespace's pods; see whether its own pods are ready, and their log"
	}
	return sample, p.waitUpTo(min(webhookPatience, p.pace.Timeout), why, Failed), nil
}

// finish ends a rollout whose pods are all renewed. The controller's soaks first, and can be put back until that is over.
func (p *plane) finish(ctx context.Context, left []string) (Result, error) {
	at := p.progress
	renewed := at.Evictions > 0
	if at.SoakFrom.IsZero() && renewed && !p.order.byHand && p.pace.Soak > 0 {
		at.SoakFrom = p.now
		if err := p.save(ctx); err != nil {
			return Result{}, err
		}
	}
	if rest := at.SoakFrom.Add(p.pace.Soak).Sub(p.now); rest > 0 {
		return Result{State: Soaking, Again: rest, Proved: true}, nil
	}
	if !at.SoakFrom.IsZero() && !at.Soaked {
		at.Soaked = true
		at.Checked = nil
		at.Moved = p.now
		return busy("its logins are tried once more"), p.save(ctx)
	}
	p.undo = nil
	p.progress = nil
	if err := p.save(ctx); err != nil {
		return Result{}, err
	}
	p.notify(ctx, "RolledOut", "it has "+p.want.Image)
	result := p.settled(left)
	result.Proved = renewed
	return result, nil
}
