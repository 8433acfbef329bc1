package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/app/kube"
)

// KeptName is that of each object which steps keep in a control plane's namespace.
const KeptName = "kegress"

// object is one of those. The labels and fields that it has are the step's, and the rest is left alone.
type object struct {
	meta.TypeMeta
	Metadata meta.ObjectMeta            `json:"metadata"`
	Spec     map[string]json.RawMessage `json:"spec"`

	resource string
}

func newObject[T apps.DeploymentSpec | core.ServiceSpec](version, kind, resource string, labels map[string]string, spec T) object {
	o := object{TypeMeta: meta.TypeMeta{APIVersion: version, Kind: kind}, resource: resource}
	o.Metadata = meta.ObjectMeta{Name: KeptName, Labels: labels}
	text, _ := json.Marshal(spec) // it is an API type
	_ = json.Unmarshal(text, &o.Spec)
	return o
}

func (o object) collection(namespace string) string {
	if o.APIVersion == "v1" {
		return pathOf(namespace, o.resource)
	}
	return "/apis/" + o.APIVersion + "/namespaces/" + namespace + "/" + o.resource
}

// objectsFor returns those that a control plane's pinned features call for.
func (p *plane) objectsFor(ctx context.Context, f inject.Features) ([]object, error) {
	objects, err := p.proxyObjects(ctx, f)
	if err != nil || f.PodMonitor == nil || !*f.PodMonitor {
		return objects, err
	}
	copies, err := p.templates.get(ctx, p.readMonitoring)
	return append(objects, copies...), err
}

func (p *plane) keptPaths() []string {
	if p.kept == nil {
		return nil
	}
	return *p.kept
}

// keepObjects makes them, mends them, and removes those that are no longer called for. It returns the kinds to watch.
func (p *plane) keepObjects(ctx context.Context) (kinds []schema.GroupVersionKind, _ error) {
	if p.RolledOut != nil && (p.declared == nil || !p.declared.enrols(p.namespace)) {
		return nil, nil // they stay as they are, like its pods
	}
	f, err := p.pinned(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := p.objectsFor(ctx, f)
	if err != nil {
		return nil, err
	}
	had := p.keptPaths()
	var paths []string
	for _, o := range objects {
		paths = append(paths, o.collection(p.namespace.Name))
		if o.Kind != "Deployment" { // whose pods are watched
			kinds = append(kinds, o.GroupVersionKind())
		}
	}
	for _, path := range had {
		if slices.Contains(paths, path) {
			continue
		}
		if err := p.remove(ctx, nil, path, KeptName); err != nil {
			return nil, err
		}
	}
	// They are written down first, so that none is ever forgotten.
	if !slices.Equal(had, paths) {
		p.kept = nil
		if paths != nil {
			p.kept = &paths
		}
		if err := p.save(ctx); err != nil {
			return nil, err
		}
	}
	for _, o := range objects {
		if err := applying(p.api, o, o.collection(p.namespace.Name), KeptName).Do(ctx).Error(); err != nil {
			return nil, fmt.Errorf("its %s cannot be kept: %w", o.Kind, err)
		}
	}
	return kinds, nil
}

func (a *api) readObject(ctx context.Context, collection string) (o object, _ error) {
	body, err := a.readJSON(ctx, collection, KeptName)
	if err != nil {
		return o, err
	}
	err = json.Unmarshal(body, &o)
	return o, err
}

// readMonitoring returns copies of what deploy/monitoring has put into the webhook's namespace, in whichever API group that is.
func (p *plane) readMonitoring(ctx context.Context) (copies []object, _ error) {
	for _, version := range []string{"monitoring.coreos.com/v1", "monitoring.rhobs/v1"} {
		for _, resource := range []string{"podmonitors", "prometheusrules"} {
			o := object{TypeMeta: meta.TypeMeta{APIVersion: version}, resource: resource}
			original, err := p.readObject(ctx, o.collection(p.declared.Namespace))
			if errors.Is(err, kube.ErrNotFound) {
				break
			} else if err != nil {
				return nil, fmt.Errorf("pod-monitor: %w", err)
			}
			o.Kind = original.Kind
			o.Metadata = meta.ObjectMeta{Name: KeptName, Labels: withoutOwners(original.Metadata.Labels)}
			o.Spec = original.Spec
			delete(o.Spec, "namespaceSelector")
			copies = append(copies, o)
		}
	}
	if copies == nil {
		return nil, refuse("pod-monitor has nothing to copy; run kubectl apply -n %s -k deploy/monitoring", p.declared.Namespace)
	}
	return copies, nil
}

// withoutOwners keeps the labels by which a Prometheus may select. By this one, Argo CD would take a copy for its own, and prune it.
func withoutOwners(labels map[string]string) map[string]string {
	delete(labels, "app.kubernetes.io/instance")
	if len(labels) == 0 {
		return nil
	}
	return labels
}
