package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	admission "k8s.io/api/admissionregistration/v1"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	webhookName  = "kegress-inject"
	controlPlane = "hypershift.openshift.io/hosted-control-plane"
)

// fleet is the management cluster, and what its webhook is set to do.
type fleet struct {
	*api
	settings *inject.Settings
	// policy selects the namespaces that the webhook is asked about.
	policy labels.Selector
}

var errNoWebhook = errors.New("the webhook " + webhookName + " is not installed here; is this the management cluster?")

// readWebhook takes the settings from its Deployment, so that they are those of an upgrade that is still under way.
func (f *fleet) readWebhook(ctx context.Context) error {
	var hooks admission.MutatingWebhookConfiguration
	err := f.get(ctx, &hooks, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", webhookName)
	if apierrors.IsNotFound(err) || err == nil && len(hooks.Webhooks) == 0 {
		return errNoWebhook
	} else if err != nil {
		return fmt.Errorf("the API server at %s: %w", f.config.Host, err)
	}
	hook, namespace := hooks.Webhooks[0], "kegress"
	if f.policy, err = meta.LabelSelectorAsSelector(hook.NamespaceSelector); err != nil {
		return err
	}
	if service := hook.ClientConfig.Service; service != nil {
		namespace = service.Namespace
	}
	var deployment apps.Deployment
	if err := f.get(ctx, &deployment, "/apis/apps/v1/namespaces", namespace, "deployments", webhookName); err != nil {
		return fmt.Errorf("the webhook's Deployment: %w", err)
	}
	pod := deployment.Spec.Template.Spec
	var file core.ConfigMap
	if i := slices.IndexFunc(pod.Volumes, func(v core.Volume) bool { return v.Name == "config" && v.ConfigMap != nil }); i >= 0 {
		if err := f.get(ctx, &file, "/api/v1/namespaces", namespace, "configmaps", pod.Volumes[i].ConfigMap.Name); err != nil {
			return fmt.Errorf("the webhook's settings: %w", err)
		}
	}
	if f.settings, err = inject.ParseSettings(cmp.Or(variable(pod.Containers[0], "IMAGE"), pod.Containers[0].Image), []byte(file.Data["config.yaml"])); err != nil {
		return fmt.Errorf("the webhook's settings: %w", err)
	}
	return nil
}

// withoutSettings is enough to tell the pods that the webhook has stamped.
func (f *fleet) withoutSettings() (err error) {
	if f.policy == nil {
		f.policy = labels.Nothing()
	}
	f.settings, err = inject.ParseSettings("kegress", nil)
	return err
}

func variable(c core.Container, name string) (value string) {
	for _, v := range c.Env {
		if v.Name == name {
			value = v.Value
		}
	}
	return value
}

// namespaces returns those that are named, or else those of the selector, in order.
func (f *fleet) namespaces(ctx context.Context, selector string, names []string) (all []core.Namespace, err error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		var namespace core.Namespace
		if err := f.Get().Resource("namespaces").Name(name).Do(ctx).Into(&namespace); err != nil {
			return nil, err
		}
		all = append(all, namespace)
	}
	if len(names) == 0 {
		err = eachPage(ctx, f.api, "/api/v1/namespaces", selector, func(page *core.NamespaceList) { all = append(all, page.Items...) })
	}
	if all = slices.DeleteFunc(all, func(n core.Namespace) bool { return n.DeletionTimestamp != nil }); err == nil && len(all) == 0 {
		err = fmt.Errorf("no namespace matches %s", cmp.Or(strings.Join(names, ", "), selector))
	}
	return all, err
}

// The states of a pod.
const (
	current    = "current"
	stale      = "stale"
	hypershift = "hypershift"
)

// pod is one that has a sidecar, or is to get one.
type pod struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Image and Settings, which is a digest, are for one that runs kegress.
	Image    string `json:"image,omitempty"`
	Settings string `json:"settings,omitempty"`
	Ready    bool   `json:"ready"`
	Why      string `json:"why,omitempty"`
	Gateway  string `json:"gateway,omitempty"`
	// GatewayInUse is known only where the sidecar's log was read.
	GatewayInUse *bool `json:"gatewayInUse,omitempty"`

	sidecar string
	// refused is set if the webhook would leave its successor alone too.
	refused bool
}

func containersOf(p *core.Pod) []core.Container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
}

func sidecarsOf(p *core.Pod) []core.Container {
	return slices.DeleteFunc(containersOf(p), func(c core.Container) bool { return !inject.IsSidecar(c.Name, c.Command, c.Args) })
}

func concerns(p *core.Pod) bool {
	return p.DeletionTimestamp == nil && p.Status.Phase != core.PodSucceeded && p.Status.Phase != core.PodFailed &&
		slices.ContainsFunc(containersOf(p), func(c core.Container) bool { return inject.Concerns(c.Command, c.Args) })
}

func isReady(p *core.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c core.PodCondition) bool { return c.Type == core.PodReady && c.Status == core.ConditionTrue })
}

func repository(image string) string {
	if name, err := reference.ParseNormalizedNamed(image); err == nil {
		return name.Name()
	}
	return image
}

// judge compares a pod with the features that it should have. A pod that the webhook has no business with has no State.
func (f *fleet) judge(p *core.Pod, want inject.Features) pod {
	j, sidecars := pod{Name: p.Name, Ready: isReady(p), Settings: p.Annotations[inject.Stamp]}, sidecarsOf(p)
	if len(sidecars) > 0 && (j.Settings != "" || repository(sidecars[0].Image) == repository(want.Image)) {
		j.Image, j.sidecar, j.Gateway, j.State = sidecars[0].Image, sidecars[0].Name, variable(sidecars[0], "KEGRESS_GATEWAY"), stale
		switch {
		case j.Image != want.Image:
			j.Why = "its image is not " + want.Image
		case j.Settings != want.Digest():
			j.Why = "its settings have changed since it was created"
		default:
			j.State = current
		}
		j.Why = cmp.Or(stuck(p), j.Why)
		return j
	}
	text, _ := json.Marshal(p) // it was just decoded
	switch would, err := f.settings.WouldChange(text, want); {
	case err != nil:
		j.State, j.Why, j.refused = hypershift, "the webhook leaves it alone: "+err.Error(), true
	case would:
		j.State, j.Why = hypershift, "it was created before its namespace was enrolled, or while the webhook did not answer"
	}
	j.Settings = ""
	return j
}

// stuck says why a sidecar does not run, if waiting will not mend that.
func stuck(p *core.Pod) string {
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		waiting := status.State.Waiting
		if waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing" &&
			slices.ContainsFunc(sidecarsOf(p), func(c core.Container) bool { return c.Name == status.Name }) {
			return fmt.Sprintf("its container %s is in %s", status.Name, waiting.Reason)
		}
	}
	return ""
}
