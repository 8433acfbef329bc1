// Package rollout brings control planes to what is declared for them. [Fleet.Step] reads one as it is now, and takes its next
// step. The commands call that until they are done, and the controller calls it for ever. All that one step leaves for the
// next is on the namespace, so any of them can go on where another has stopped.
package rollout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	admission "k8s.io/api/admissionregistration/v1"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	// WebhookName is that of its configuration and its Deployment.
	WebhookName = "kegress-inject"
	// ControlPlaneLabel is "true" on a hosted control plane's namespace.
	ControlPlaneLabel = "hypershift.openshift.io/hosted-control-plane"
)

// Fleet is a management cluster's control planes.
type Fleet struct {
	*api
	// tell is called with each thing that a step does.
	tell func(ctx context.Context, namespace string, notice Notice)

	declared  recent[*Declaration]
	templates recent[[]object]
}

// Notice is something that has happened to a control plane.
type Notice struct {
	// Reason is one word, as for an Event.
	Reason, Text string
	Warning      bool
}

// Open makes no request.
func Open(config *rest.Config, tell func(ctx context.Context, namespace string, notice Notice)) (*Fleet, error) {
	a, err := connect(config)
	if err != nil {
		return nil, err
	}
	return &Fleet{api: a, tell: tell}, nil
}

// Declaration is what the webhook's Deployment and its ConfigMap say. The controller reads those too, and not its own
// arguments. So it never disagrees with a command, even while it is being upgraded itself.
type Declaration struct {
	// Namespace is the webhook's.
	Namespace string
	// Digest changes with all else.
	Digest string

	settings *inject.Settings
	// policy selects the namespaces that the webhook is asked about.
	policy labels.Selector
}

func (d *Declaration) enrols(namespace *core.Namespace) bool {
	out, _ := inject.KeptOut(namespace.Labels)
	return !out && d.policy.Matches(labels.Set(namespace.Labels))
}

// Forget has the next step read again what the steps of one second share.
func (f *Fleet) Forget() {
	f.declared.forget()
	f.templates.forget()
}

// Declared reads the declaration afresh.
func (f *Fleet) Declared(ctx context.Context) (*Declaration, error) {
	f.Forget()
	return f.declared.get(ctx, f.readDeclaration)
}

func (f *Fleet) readDeclaration(ctx context.Context) (*Declaration, error) {
	var hooks admission.MutatingWebhookConfiguration
	err := f.get(ctx, &hooks, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", WebhookName)
	if apierrors.IsNotFound(err) || err == nil && len(hooks.Webhooks) == 0 {
		return nil, refuse("the webhook %s is not installed here; is this the management cluster?", WebhookName)
	} else if err != nil {
		return nil, fmt.Errorf("the API server at %s: %w", f.config.Host, err)
	}
	hook := hooks.Webhooks[0]
	d := &Declaration{Namespace: "kegress"}
	if d.policy, err = meta.LabelSelectorAsSelector(hook.NamespaceSelector); err != nil {
		return nil, refuse("the webhook's namespaceSelector: %w", err)
	}
	if service := hook.ClientConfig.Service; service != nil {
		d.Namespace = service.Namespace
	}
	image, file, err := f.readSettings(ctx, d.Namespace)
	if apierrors.IsNotFound(err) {
		return nil, refusal{err}
	} else if err != nil {
		return nil, err
	}
	if d.settings, err = inject.ParseSettings(image, []byte(file)); err != nil {
		return nil, refuse("the webhook's settings: %w", err)
	}
	d.Digest = digest(fmt.Sprintln(d.policy, image, file))
	return d, nil
}

func (f *Fleet) readSettings(ctx context.Context, namespace string) (image, file string, _ error) {
	var deployment apps.Deployment
	if err := f.get(ctx, &deployment, "/apis/apps/v1/namespaces", namespace, "deployments", WebhookName); err != nil {
		return "", "", fmt.Errorf("the webhook's Deployment: %w", err)
	}
	pod := deployment.Spec.Template.Spec
	image = cmp.Or(variable(pod.Containers[0], "IMAGE"), pod.Containers[0].Image)
	i := slices.IndexFunc(pod.Volumes, func(v core.Volume) bool { return v.Name == "config" && v.ConfigMap != nil })
	if i < 0 {
		return image, "", nil
	}
	var files core.ConfigMap
	if err := f.get(ctx, &files, pathOf(namespace, "configmaps"), pod.Volumes[i].ConfigMap.Name); err != nil {
		return "", "", fmt.Errorf("the webhook's settings: %w", err)
	}
	file, ok := files.Data["config.yaml"]
	if !ok {
		return "", "", refuse("the webhook's settings: the ConfigMap %s has no key config.yaml", files.Name)
	}
	return image, file, nil
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// recent is a reading that the steps of one second share.
type recent[T any] struct {
	mu    sync.Mutex
	value T
	at    time.Time
}

func (r *recent[T]) get(ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	r.mu.Lock() // its holder's requests have deadlines
	defer r.mu.Unlock()
	if time.Since(r.at) < pollEvery {
		return r.value, nil
	}
	value, err := read(ctx)
	if err == nil {
		r.value = value
		r.at = time.Now()
	}
	return value, err
}

func (r *recent[T]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.at = time.Time{}
}
