package inject

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	strictyaml "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/kegress/kegress/internal/app/config"
)

const maxManifests = 256 << 20

// rewriter changes manifests as the webhook would change their pods.
type rewriter struct {
	settings *Settings
	asJSON   bool
	// puzzled is told of each object whose sidecars are left as they are.
	puzzled func(error)
}

// rewrite writes nothing unless it can read all of in.
func (r rewriter) rewrite(in io.Reader, out io.Writer) error {
	documents, err := split(in)
	if err != nil {
		return err
	}
	var results [][]byte
	for i, document := range documents {
		result, err := r.document(document)
		if err != nil {
			return fmt.Errorf("document %d: %w", i+1, err)
		}
		if len(result) > 0 {
			results = append(results, append(bytes.TrimSuffix(result, []byte("\n")), '\n'))
		}
	}
	separator := []byte("---\n")
	if r.asJSON {
		separator = nil
	}
	_, err = out.Write(bytes.Join(results, separator))
	return err
}

// split takes YAML documents, or JSON values one after another.
func split(in io.Reader) (documents [][]byte, err error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxManifests+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxManifests {
		return nil, fmt.Errorf("the input is larger than %d bytes", maxManifests)
	}
	for reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, jsonValues(bytes.TrimPrefix(document, []byte("---\n")))...)
	}
}

// jsonValues returns the document itself unless all of it is JSON.
func jsonValues(document []byte) (values [][]byte) {
	for decoder := json.NewDecoder(bytes.NewReader(document)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values
		} else if err != nil {
			return [][]byte{document}
		}
		values = append(values, value)
	}
}

func (r rewriter) document(document []byte) (result []byte, err error) {
	object, isJSON := document, json.Valid(document)
	if !isJSON {
		// This one refuses a key that is given twice, and lets a key replace one that was merged in.
		if err = strictyaml.Unmarshal(document, new(any)); err == nil {
			object, err = yaml.YAMLToJSON(document)
		}
		if err != nil {
			return nil, config.SyntaxError(err, document)
		}
	}
	patch := r.patch(object, header{})
	if len(patch) > 0 {
		if object, err = apply(patch, object); err != nil {
			return nil, err
		}
	}
	switch {
	case r.asJSON && string(object) == "null": // only comments
		return nil, nil
	case r.asJSON:
		var indented bytes.Buffer
		err = json.Indent(&indented, object, "", "  ")
		return indented.Bytes(), err
	case len(patch) == 0 && !isJSON:
		return document, nil
	}
	return yaml.JSONToYAML(object)
}

func apply(patch []operation, object []byte) ([]byte, error) {
	text, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	decoded, err := jsonpatch.DecodePatch(text)
	if err != nil {
		return nil, err
	}
	return decoded.Apply(object)
}

type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
}

// patch takes the kind from list, if the object is an item that has none.
func (r rewriter) patch(object []byte, list header) (patch []operation) {
	var o struct {
		header
		Items    []json.RawMessage `json:"items"`
		Template json.RawMessage   `json:"template"`
		Spec     struct {
			Template json.RawMessage `json:"template"`
			Job      struct {
				Spec struct {
					Template json.RawMessage `json:"template"`
				} `json:"spec"`
			} `json:"jobTemplate"`
		} `json:"spec"`
	}
	_ = json.Unmarshal(object, &o) // another kind's fields may have other types
	var prefix string
	kind := cmp.Or(o.Kind, strings.TrimSuffix(list.Kind, "List"))
	switch cmp.Or(o.APIVersion, list.APIVersion) + " " + kind {
	case "v1 Pod":
	case "v1 PodTemplate":
		object, prefix = o.Template, "/template"
	case "batch/v1 CronJob":
		object, prefix = o.Spec.Job.Spec.Template, "/spec/jobTemplate/spec/template"
	case "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "apps/v1 ReplicaSet", "batch/v1 Job", "v1 ReplicationController":
		object, prefix = o.Spec.Template, "/spec/template"
	default:
		for i, item := range o.Items {
			if strings.HasSuffix(kind, "List") {
				patch = append(patch, under(fmt.Sprint("/items/", i), r.patch(item, o.header))...)
			}
		}
		return patch
	}
	if len(object) == 0 {
		return nil
	}
	f, _ := r.settings.Wanted(o.Metadata.Namespace, nil) // the file has been checked
	p, err := ParsePod(object)
	if err == nil {
		patch, err = r.settings.patchPod(p, f, f.ownLogins(), false)
	}
	switch {
	case err != nil:
		r.puzzled(fmt.Errorf("%s %q is left as it is: %w", kind, o.Metadata.Name, err))
	case p.MakesLogins() && f.findsLogins():
		r.puzzled(fmt.Errorf("%s %q gets no monitor from auto, which needs the webhook; name its providers' URLs", kind, o.Metadata.Name))
	case p.IsAPIServer() && f.HasProxy():
		r.puzzled(fmt.Errorf("%s %q is left as it is: the key kube-apiserver needs the webhook, and a rollout", kind, o.Metadata.Name))
	}
	return under(prefix, patch)
}

func under(prefix string, patch []operation) []operation {
	for i := range patch {
		patch[i].Path = prefix + patch[i].Path
	}
	return patch
}
