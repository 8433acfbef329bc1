package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/exec"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	// webhookPatience lets the API server learn of a new label, and an upgraded webhook take over.
	webhookPatience = 15 * time.Second
	// loginPatience lets a probe that fails be made again, since one failure may be the provider's.
	loginPatience = 10 * time.Second
)

// trial returns a pod that pulls and is placed as the control plane's own are. No Service selects it.
func (j *job) trial(like []*core.Pod, image string, command ...string) *core.Pod {
	little := core.ResourceList{core.ResourceCPU: resource.MustParse("10m"), core.ResourceMemory: resource.MustParse("30Mi")}
	spec := core.PodSpec{
		RestartPolicy: core.RestartPolicyNever, AutomountServiceAccountToken: new(false), ActiveDeadlineSeconds: new(int64(j.timeout/time.Second) + 1),
		Containers: []core.Container{{
			Name: "trial", Image: image, ImagePullPolicy: core.PullAlways, Command: command, Resources: core.ResourceRequirements{Requests: little},
			SecurityContext: &core.SecurityContext{
				RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}},
				SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}
	if len(like) > 0 {
		own := like[0].Spec
		spec.ServiceAccountName, spec.ImagePullSecrets, spec.Tolerations, spec.NodeSelector = own.ServiceAccountName, own.ImagePullSecrets, own.Tolerations, own.NodeSelector
		if own.Affinity != nil {
			spec.Affinity = &core.Affinity{NodeAffinity: own.Affinity.NodeAffinity}
		}
	}
	return &core.Pod{ObjectMeta: meta.ObjectMeta{GenerateName: "kegress-trial-"}, Spec: spec}
}

// provePull runs the image once, and takes none that a node happens to have.
func (j *job) provePull(ctx context.Context, image string, like []*core.Pod) error {
	var trial core.Pod
	path := podsOf(j.namespace.Name)
	if err := withBody(j.create(path), j.trial(like, image, "/usr/bin/kegress", "version")).Do(ctx).Into(&trial); err != nil {
		return fmt.Errorf("a pod to try the image cannot be created: %w", err)
	}
	defer j.Delete().AbsPath(path, trial.Name).Do(context.WithoutCancel(ctx)) // if this fails, its deadline ends it
	return await(ctx, j.timeout, func() error {
		var now core.Pod
		if err := j.get(ctx, &now, path, trial.Name); err != nil || now.Status.Phase == core.PodSucceeded {
			return err
		}
		for _, status := range now.Status.ContainerStatuses {
			if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" {
				return final{fmt.Errorf("it cannot run %s: %s: %s", image, waiting.Reason, waiting.Message)}
			} else if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
				return final{fmt.Errorf("%s does not run as kegress: %s: %s", image, ended.Reason, ended.Message)}
			}
		}
		return fmt.Errorf("a pod to try %s is still %s", image, now.Status.Phase)
	})
}

// proveWebhook has the API server show what it would make of a pod with a sidecar.
func (j *job) proveWebhook(ctx context.Context, want inject.Features, like []*core.Pod) error {
	return await(ctx, webhookPatience, func() error {
		var got core.Pod
		asked := j.trial(like, "hypershift", "/usr/bin/control-plane-operator", "konnectivity-https-proxy")
		switch err := withBody(j.create(podsOf(j.namespace.Name)).Param("dryRun", "All"), asked).Do(ctx).Into(&got); {
		case err != nil:
			return err
		case got.Spec.Containers[0].Image == asked.Spec.Containers[0].Image:
			return errors.New("the webhook does not change this namespace's pods; see whether its own pods are ready, and their log")
		case got.Annotations[inject.Stamp] != want.Digest():
			return errors.New("the webhook answers with other settings; it may be older than this command, or unable to read namespaces")
		}
		return nil
	})
}

var failureLine = regexp.MustCompile(`(?m)^ *failure +(.+)`)

// errLogin is a probe's failure, as opposed to a failure to run it.
var errLogin = errors.New("a monitored login fails")

// eachMonitor calls visit with a probe for each URL that a pod's sidecars monitor.
func (j *job) eachMonitor(ctx context.Context, p *core.Pod, visit func(url string, probe func() error)) {
	for _, c := range sidecarsOf(p) {
		for url := range strings.FieldsSeq(variable(c, "KEGRESS_MONITOR")) {
			visit(url, func() error {
				out, err := j.exec(ctx, p, c.Name, "/usr/bin/kegress", "explain", "--running", "--probe", url)
				if _, exited := errors.AsType[exec.CodeExitError](err); exited && failureLine.MatchString(out) {
					target, _, _ := strings.Cut(out, "\n") // unlike the URL, it has no credentials
					return fmt.Errorf("%w in %s, to %s: %s", errLogin, p.Name, target, failureLine.FindStringSubmatch(out)[1])
				} else if err != nil {
					return fmt.Errorf("a monitored login cannot be tried in %s: %w", p.Name, err)
				}
				return nil
			})
		}
	}
}

// noteWhatIsDown asks a pod that already runs kegress. HyperShift's sidecar cannot tell, so then all count as up.
func (j *job) noteWhatIsDown(ctx context.Context, pods []*core.Pod, due func(*core.Pod) bool) {
	j.down = map[string]bool{}
	i := slices.IndexFunc(pods, func(p *core.Pod) bool {
		return due(p) && isReady(p) && slices.ContainsFunc(sidecarsOf(p), func(c core.Container) bool { return variable(c, "KEGRESS_MONITOR") != "" })
	})
	if i >= 0 {
		j.eachMonitor(ctx, pods[i], func(url string, probe func() error) {
			if err := probe(); errors.Is(err, errLogin) {
				j.down[url] = true
				j.tell("already, " + err.Error())
			}
		})
	}
}

// checkLogins fails if one that worked does not in p, or if p cannot start.
func (j *job) checkLogins(ctx context.Context, p *core.Pod) (err error) {
	if why := stuck(p); why != "" && p.Annotations[inject.Stamp] != "" {
		return fmt.Errorf("%s does not start: %s", p.Name, why)
	}
	j.eachMonitor(ctx, p, func(url string, probe func() error) {
		if err == nil && !j.down[url] && isReady(p) {
			err = await(ctx, loginPatience, probe)
		}
	})
	return cmp.Or(err, ctx.Err())
}
