package rollout

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kegress/kegress/internal/app/inject"
)

// The annotations that only steps read. Each has JSON.
const (
	undoAnnotation     = "kegress-rollout-undo"
	progressAnnotation = "kegress-rollout"
	holdAnnotation     = "kegress-held"
	keptAnnotation     = "kegress-kept"
)

// record is all that steps write on a namespace. Nil is absent.
type record struct {
	enrolment
	// undo is the enrolment from before a rollout, until that has ended.
	undo     *enrolment
	progress *progress
	hold     *hold
	// kept has the paths of the objects that steps have made for it.
	kept *[]string
}

// enrolment decides what the webhook gives new pods.
type enrolment struct {
	Label     *string `json:"label"`
	RolledOut *string `json:"rolledOut"`
}

func (e enrolment) labelled(value string) bool { return is(e.Label, value) }

func is(text *string, want string) bool { return text != nil && *text == want }

// progress is that of renewing the pods.
type progress struct {
	// Back is set if they are being put back, or rolled back.
	Back bool `json:"back,omitempty"`
	// Downtime lets a pod be deleted whose budget never allows an eviction.
	Downtime bool `json:"downtime,omitempty"`
	// Began tells the rollout's own pods from those that were there.
	Began time.Time `json:"began,omitzero"`
	// Moved is when it last got further. Each wait is counted from then.
	Moved time.Time `json:"moved"`

	// Evicted is the last pod. It is written before the eviction, so that two who step at once take the same.
	Evicted types.UID `json:"evicted,omitempty"`
	// Evictions may reach MaxEvictions. More are in vain, as when the webhook misses each new pod.
	Evictions    int `json:"evictions,omitempty"`
	MaxEvictions int `json:"maxEvictions"`
	// Awaited has how many pods of a workload must be ready again before the next is taken.
	Awaited map[string]int `json:"awaited,omitempty"`

	// Broken are the workloads whose sidecars did not start before either.
	Broken []string `json:"broken,omitempty"`
	// Logins has how each fared before, by its URL's digest. It is nil until they have been tried.
	Logins map[string]outcome `json:"logins"`
	// NodeAnswers is set while one is known to answer kube-apiserver without this rollout.
	NodeAnswers bool `json:"nodeAnswers,omitempty"`
	// Checked are the new pods whose logins are no worse, and kube-apiserver's that reach a node.
	Checked []types.UID `json:"checked,omitempty"`

	SoakFrom time.Time `json:"soakFrom,omitzero"`
	// Soaked is set for the last check of the logins.
	Soaked bool `json:"soaked,omitempty"`
}

// spareEvictions are for a successor that is no better.
const spareEvictions = 2

// hold keeps a control plane as it was put back, or rolled back by hand.
type hold struct {
	// Declared is the digest of the features that it is held against. If they could not be read, it is held against all.
	Declared string    `json:"declared,omitempty"`
	Failed   bool      `json:"failed,omitempty"`
	Why      string    `json:"why,omitempty"`
	At       time.Time `json:"at,omitzero"`
	Released bool      `json:"released,omitempty"`
}

func (h *hold) keepsFrom(want inject.Features) bool {
	return h != nil && !h.Released && (h.Declared == "" || h.Declared == want.Digest())
}

func (h *hold) result() Result {
	if h.Failed {
		return Result{State: Failed, Why: h.Why, held: true}
	}
	return Result{State: Held, Why: h.Why, held: true}
}

// mark changes whenever someone enrols a namespace, keeps it out or holds it.
func mark(namespace *core.Namespace) string {
	return namespace.Labels[inject.Label] + " " + namespace.Annotations[holdAnnotation]
}

// readRecord returns what it could read, also with an error.
func readRecord(namespace *core.Namespace) (r record, err error) {
	r.Label = lookUp(namespace.Labels, inject.Label)
	r.RolledOut = lookUp(namespace.Annotations, inject.RolledOut)
	r.undo = decode[enrolment](namespace, undoAnnotation, &err)
	r.progress = decode[progress](namespace, progressAnnotation, &err)
	r.hold = decode[hold](namespace, holdAnnotation, &err)
	r.kept = decode[[]string](namespace, keptAnnotation, &err)
	return r, err
}

func lookUp(m map[string]string, key string) *string {
	if value, ok := m[key]; ok {
		return &value
	}
	return nil
}

func decode[T any](namespace *core.Namespace, annotation string, failure *error) (value *T) {
	text, ok := namespace.Annotations[annotation]
	if !ok {
		return nil
	}
	if json.Unmarshal([]byte(text), &value) != nil || value == nil {
		*failure = refuse("the annotation %s is not what a rollout wrote; remove it", annotation)
		return nil
	}
	return value
}

func encode[T any](value *T) *string {
	if value == nil {
		return nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these are strings, numbers and times
	return new(strings.TrimSpace(text.String()))
}

// save writes p's record, unless anyone has changed the namespace since it was read. That keeps two who step from fighting.
func (p *plane) save(ctx context.Context) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Labels          map[string]*string `json:"labels"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = p.namespace.ResourceVersion
	patch.Metadata.Labels = map[string]*string{inject.Label: p.Label}
	patch.Metadata.Annotations = map[string]*string{
		inject.RolledOut:   p.RolledOut,
		undoAnnotation:     encode(p.undo),
		progressAnnotation: encode(p.progress),
		holdAnnotation:     encode(p.hold),
		keptAnnotation:     encode(p.kept),
	}
	patched := new(core.Namespace)
	if err := withBody(p.Patch(types.MergePatchType).AbsPath(namespacesPath, p.namespace.Name), patch).Do(ctx).Into(patched); err != nil {
		return err
	}
	p.namespace = patched
	return nil
}
