package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxReview is the API server's own limit on a request, and room for what it adds.
	maxReview = 4 << 20
	// maxReviews bounds the memory of those under way. Each takes about a millisecond.
	maxReviews = 8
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
	settings func() *settings
	log      *slog.Logger
	reviews  *prometheus.CounterVec
	turns    chan struct{}
}

func newWebhook(settings func() *settings, log *slog.Logger, registry prometheus.Registerer) *webhook {
	w := &webhook{settings, log, prometheus.NewCounterVec(prometheus.CounterOpts{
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
	_ = json.NewEncoder(out).Encode(admission.AdmissionReview{TypeMeta: review.TypeMeta, Response: w.review(review.Request)}) // only the client's leaving can fail it
}

func (w *webhook) review(r *admission.AdmissionRequest) *admission.AdmissionResponse {
	response, result := &admission.AdmissionResponse{UID: r.UID, Allowed: true}, unchanged
	defer func() { w.reviews.WithLabelValues(result).Inc() }()
	// To change a running pod's image would restart its sidecar.
	if r.Operation != admission.Create || r.SubResource != "" || r.Kind != (meta.GroupVersionKind{Version: "v1", Kind: "Pod"}) {
		return response
	}
	var named meta.PartialObjectMetadata
	_ = json.Unmarshal(r.Object.Raw, &named) // patchPod reports it
	log, features := w.log.With("namespace", r.Namespace, "pod", cmp.Or(r.Name, named.GenerateName)), w.settings().of(r.Namespace)
	patch, err := patchPod(r.Object.Raw, features)
	if err == nil && len(patch) > 0 {
		response.Patch, err = json.Marshal(patch)
	}
	if err != nil {
		result, response.Warnings = puzzled, []string{"kegress-inject left this pod as it is; its log says why"}
		log.Warn("the pod keeps HyperShift's sidecars", "error", err)
	} else if len(patch) > 0 {
		result, response.PatchType = injected, new(admission.PatchTypeJSONPatch)
		log.Info("injected", "image", features.Image)
	}
	return response
}
