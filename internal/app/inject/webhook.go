package inject

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxReview is the API server's own limit on a request, and room for what it adds.
	maxReview = 4 << 20
	// maxReviews bounds the memory of those under way. Most take about a millisecond.
	maxReviews = 16
	// readTimeout leaves time to answer within the webhook's timeoutSeconds.
	readTimeout = 2 * time.Second
	// patience is for each wait. The API server has less.
	patience = 5 * time.Second
)

// What can become of a request.
const (
	injected   = "injected"
	unchanged  = "unchanged"
	puzzled    = "puzzled"
	unreadable = "unreadable"
)

// webhook allows every pod.
type webhook struct {
	settings func() *Settings
	read     Reader
	log      *slog.Logger
	reviews  *prometheus.CounterVec
	turns    chan struct{}
}

func newWebhook(settings func() *Settings, read Reader, log *slog.Logger, registry prometheus.Registerer) *webhook {
	w := &webhook{settings, read, log, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "kegress_inject_reviews_total", Help: "Admission requests, by what became of their pod.",
	}, []string{"result"}), make(chan struct{}, maxReviews)}
	for _, result := range []string{injected, unchanged, puzzled, unreadable} {
		w.reviews.WithLabelValues(result)
	}
	registry.MustRegister(w.reviews)
	return w
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	var review admission.AdmissionReview
	var body []byte
	var err error
	select {
	case w.turns <- struct{}{}:
		defer func() { <-w.turns }()
		body, err = io.ReadAll(http.MaxBytesReader(out, r.Body, maxReview))
	case <-time.After(patience):
		err = errors.New("too many requests are under way")
	}
	if err == nil && (json.Unmarshal(body, &review) != nil || review.Request == nil) {
		err = errors.New("it is no AdmissionReview")
	}
	if err != nil {
		// The API server goes on without a patch, by the failurePolicy.
		w.reviews.WithLabelValues(unreadable).Inc()
		w.log.Warn("a request could not be read", "error", err)
		http.Error(out, err.Error(), http.StatusBadRequest)
		return
	}
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(admission.AdmissionReview{TypeMeta: review.TypeMeta, Response: w.review(r.Context(), review.Request)}) // only the client's leaving can fail it
}

func (w *webhook) review(ctx context.Context, r *admission.AdmissionRequest) *admission.AdmissionResponse {
	if r.Operation == admission.Delete && r.Kind == (meta.GroupVersionKind{Version: "v1", Kind: "Service"}) {
		return w.guardService(ctx, r)
	}
	response, result := &admission.AdmissionResponse{UID: r.UID, Allowed: true}, unchanged
	defer func() { w.reviews.WithLabelValues(result).Inc() }()
	// To change a running pod's image would restart its sidecar.
	if r.Operation != admission.Create || r.SubResource != "" || r.Kind != (meta.GroupVersionKind{Version: "v1", Kind: "Pod"}) {
		return response
	}
	var named meta.PartialObjectMetadata
	_ = json.Unmarshal(r.Object.Raw, &named) // patchPod reports it
	log := w.log.With("namespace", r.Namespace, "pod", cmp.Or(r.Name, named.GenerateName), "dry_run", valueOf(r.DryRun))
	changed, err := w.patch(ctx, r)
	if err == nil && len(changed.patch) > 0 {
		response.Patch, err = json.Marshal(changed.patch)
	}
	if err != nil {
		result = puzzled
		response.Warnings = []string{"kegress-inject left this pod as it is: " + err.Error()}
		log.Warn("the pod keeps HyperShift's sidecars", "error", err)
		return response
	}
	for _, warning := range changed.warnings {
		response.Warnings = append(response.Warnings, "kegress-inject: "+warning)
		log.Warn("a login is not monitored", "why", warning)
	}
	if len(changed.patch) > 0 {
		result = injected
		response.PatchType = new(admission.PatchTypeJSONPatch)
		log.Info("injected", "image", changed.features.Image, "settings", changed.features.Digest())
	}
	return response
}

// answer is what a pod gets.
type answer struct {
	patch    []operation
	features Features
	warnings []string
}

// patch reads the namespace afresh, so that a pod never gets settings that have been replaced. Few pods have sidecars.
func (w *webhook) patch(ctx context.Context, r *admission.AdmissionRequest) (a answer, _ error) {
	p, err := ParsePod(r.Object.Raw)
	concerns := func(c container) bool { return Concerns(c.Command, c.Args) }
	if err != nil || !p.IsAPIServer() && !slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), concerns) {
		return a, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var namespace meta.PartialObjectMetadata
	if err := readInto(ctx, w.read, &namespace, "api/v1/namespaces", r.Namespace); err != nil {
		return a, fmt.Errorf("its namespace cannot be read: %w", err)
	}
	if out, err := KeptOut(namespace.Labels); out {
		return a, err
	}
	settings := w.settings()
	if a.features, err = settings.inForce(ctx, w.read, r.Namespace, namespace.Annotations); err != nil {
		return a, err
	}
	if p.IsAPIServer() {
		a.patch, err = aliasesFor(ctx, w.read, r.Namespace, p, a.features)
		return a, err
	}
	l := a.features.ownLogins()
	if a.features.findsLogins() && p.MakesLogins() {
		if err := l.addProviders(ctx, w.read, r.Namespace, p); err != nil {
			// It gets kegress all the same, with a stamp that shows it as stale.
			a.features = a.features.withoutAuto()
			l = a.features.ownLogins()
			l.skipped = []string{err.Error()}
		}
	}
	a.warnings = l.skipped
	a.patch, err = settings.patchPod(p, a.features, l, true)
	return a, err
}
