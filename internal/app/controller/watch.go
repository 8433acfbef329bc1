package controller

import (
	"context"
	"slices"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/app/rollout"
)

var (
	namespaces  = schema.GroupVersionKind{Version: "v1", Kind: "Namespace"}
	configMaps  = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	deployments = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}
	webhooks    = schema.GroupVersionKind{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "MutatingWebhookConfiguration"}
)

// object is all that is watched of anything but a pod.
type object = *meta.PartialObjectMetadata

func objectOf(kind schema.GroupVersionKind) object {
	o := new(meta.PartialObjectMetadata)
	o.SetGroupVersionKind(kind)
	return o
}

func cacheOptions(home string) cache.Options {
	named := func(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
	atHome := map[string]cache.Config{home: {}}
	return cache.Options{
		ByObject: map[client.Object]cache.ByObject{
			objectOf(namespaces):  {Field: fields.Everything()},
			objectOf(configMaps):  {Field: fields.Everything(), Namespaces: atHome},
			objectOf(deployments): {Field: named(rollout.WebhookName), Namespaces: atHome},
			objectOf(webhooks):    {Field: named(rollout.WebhookName)},
		},
		DefaultFieldSelector: named(rollout.KeptName),
		DefaultTransform: func(stored any) (any, error) {
			if o, ok := stored.(object); ok {
				o.Annotations = nil // which may hold CAs
				o.ManagedFields = nil
			}
			return stored, nil
		},
	}
}

func isControlPlane(namespace object) bool {
	_, labelled := namespace.Labels[inject.Label]
	return labelled || namespace.Labels[rollout.ControlPlaneLabel] == "true"
}

func (l *leader) controlPlanes(ctx context.Context) (names []string, _ error) {
	var list meta.PartialObjectMetadataList
	list.SetGroupVersionKind(namespaces.GroupVersion().WithKind("NamespaceList"))
	if err := l.manager.GetCache().List(ctx, &list); err != nil {
		return nil, err
	}
	for i := range list.Items {
		if isControlPlane(&list.Items[i]) {
			names = append(names, list.Items[i].Name)
		}
	}
	return names, nil
}

func (l *leader) enqueueAll(ctx context.Context) {
	names, _ := l.controlPlanes(ctx) // it fails only as the term ends
	for _, name := range names {
		l.enqueue(name)
	}
}

// watchKind calls keys for an object that has changed, as it was and as it is.
func (l *leader) watchKind(kind schema.GroupVersionKind, keys handler.TypedMapFunc[object, string]) error {
	changed := predicate.TypedResourceVersionChangedPredicate[object]{} // and not merely resynchronised
	return l.controller.Watch(source.TypedKind(l.manager.GetCache(), objectOf(kind), handler.TypedEnqueueRequestsFromMapFunc(keys), changed))
}

func (l *leader) watch() error {
	for _, kind := range []schema.GroupVersionKind{webhooks, deployments, configMaps} {
		if err := l.watchKind(kind, func(context.Context, object) []string { return []string{declaration} }); err != nil {
			return err
		}
	}
	if err := l.watchKind(namespaces, func(_ context.Context, namespace object) []string {
		if !isControlPlane(namespace) {
			return nil
		}
		return []string{namespace.Name}
	}); err != nil {
		return err
	}
	return l.controller.Watch(source.TypedFunc[string](func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.queue = queue
		pods := podWatch{leader: l, ctx: ctx}
		go toolscache.NewReflector(pods, new(core.Pod), pods, 0).RunWithContext(ctx)
		return nil
	}))
}

// watchKept starts a watch once a step keeps objects of a kind. Before that, the cluster may not even have it.
func (l *leader) watchKept(kinds []schema.GroupVersionKind) error {
	for _, kind := range kinds {
		if !l.firstOf(kind) {
			continue
		}
		if err := l.watchKind(kind, func(ctx context.Context, o object) []string {
			if o.Namespace == l.home { // the original of them all
				l.fleet.Forget()
				l.enqueueAll(ctx)
			} else if l.waves.Follows(o.Namespace) {
				return []string{o.Namespace}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (l *leader) firstOf(kind schema.GroupVersionKind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.watched, kind) {
		return false
	}
	l.watched = append(l.watched, kind)
	return true
}

// podWatch is both ends of a reflector that lists nothing and stores nothing. No label picks out the pods with sidecars,
// and a cache of all would take gigabytes.
type podWatch struct {
	*leader
	ctx context.Context
}

// IsWatchListSemanticsUnSupported keeps the reflector from asking for all pods by its watch.
func (podWatch) IsWatchListSemanticsUnSupported() bool { return true }

// List returns only the version to watch from.
func (w podWatch) List(meta.ListOptions) (runtime.Object, error) {
	first, err := w.clients.CoreV1().Pods("").List(w.ctx, meta.ListOptions{Limit: 1, TimeoutSeconds: new(int64(60))})
	if err != nil {
		return nil, err
	}
	return &core.PodList{ListMeta: meta.ListMeta{ResourceVersion: first.ResourceVersion}}, nil
}

func (w podWatch) Watch(options meta.ListOptions) (watch.Interface, error) {
	return w.clients.CoreV1().Pods("").Watch(w.ctx, options)
}

func (w podWatch) Add(changed any) error {
	if pod, ok := changed.(*core.Pod); ok && rollout.Concerns(pod) && w.waves.Follows(pod.Namespace) {
		w.enqueue(pod.Namespace)
	}
	return nil
}

func (w podWatch) Update(changed any) error { return w.Add(changed) }
func (w podWatch) Delete(changed any) error { return w.Add(changed) }
func (w podWatch) Resync() error            { return nil }

// Replace follows a gap in the watch, in which any pod may have changed.
func (w podWatch) Replace([]any, string) error {
	w.enqueueAll(w.ctx)
	return nil
}
