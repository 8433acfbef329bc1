// Package inject gives HyperShift's sidecars kegress's image: as an admission webhook, or in manifests.
package inject

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kegress/kegress/internal/app/config"
)

// These are on a namespace, which a tenant cannot change.
const (
	// Label has one of the values below.
	Label = "kegress-inject"
	// OwnSettings is an annotation with its [Features], in YAML.
	OwnSettings = "kegress-settings"
	// RolledOut is an annotation with all those that a rollout gave it. It keeps them until the next.
	RolledOut = "kegress-rolled-out"
)

// The values of [Label]. The operator writes Disabled, to keep a namespace out. A rollback writes RolledBack.
const (
	Enabled    = "enabled"
	Disabled   = "disabled"
	RolledBack = "rolled-back"
)

// KeptOut reports whether a namespace's labels keep kegress out of it. So does a value that is not understood, with an error.
func KeptOut(labels map[string]string) (bool, error) {
	switch value, has := labels[Label]; {
	case !has, value == Enabled:
		return false, nil
	case value == Disabled, value == RolledBack:
		return true, nil
	default:
		return true, fmt.Errorf("the label %s is %q, which is neither %s nor %s", Label, value, Enabled, Disabled)
	}
}

// Settings is the file of --config.
type Settings struct {
	All        Features            `yaml:",inline"`
	Namespaces map[string]Features `yaml:"namespaces"`

	// own is the image that this program is from.
	own    string
	starts starts
}

// Wanted returns a namespace's features. Each key comes from the first that has it: its annotation, its entry in the file, the file.
func (s *Settings) Wanted(namespace string, annotations map[string]string) (Features, error) {
	var own Features
	if err := decode([]byte(annotations[OwnSettings]), &own); err != nil {
		return own, fmt.Errorf("the annotation %s: %w", OwnSettings, err)
	}
	if err := slices.Concat(own.Rollout, s.Namespaces[namespace].Rollout).checkForNamespace(); err != nil {
		return own, err
	}
	f := own.over(s.Namespaces[namespace].over(s.All))
	return f, s.check(f)
}

// inForce returns the features that a new pod gets.
func (s *Settings) inForce(ctx context.Context, read Reader, namespace string, annotations map[string]string) (Features, error) {
	text, pinned := annotations[RolledOut]
	if !pinned {
		return s.Wanted(namespace, annotations)
	}
	f, err := Pinned(ctx, read, text)
	if err != nil {
		return f, err
	}
	return f, s.check(f)
}

// check refuses what a sidecar would not start with.
func (s *Settings) check(f Features) error {
	if err := f.check(); err != nil {
		return err
	}
	return s.starts.check(config.HTTPS, f.arguments(), f.environment(f.ownLogins().urls))
}

// loadSettings reads the file at path, unless that is empty.
func loadSettings(image, path string, warn func(error)) (*Settings, error) {
	if path == "" {
		return ParseSettings(image, nil)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if len(bytes.Trim(data, " \t\r\n\ufeff")) == 0 {
		warn(fmt.Errorf("%s is empty, as a file is that was not written to its end; write {} for no settings", path))
	}
	s, err := ParseSettings(image, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// ParseSettings takes the file's contents. image is for the namespaces that it gives none.
func ParseSettings(image string, data []byte) (*Settings, error) {
	s := &Settings{own: image, starts: newStarts()}
	if err := decode(data, s); err != nil {
		return nil, err
	}
	s.All.Image = cmp.Or(s.All.Image, image)
	if err := s.check(s.All); err != nil {
		return nil, err
	}
	for _, namespace := range slices.Sorted(maps.Keys(s.Namespaces)) {
		if _, err := s.Wanted(namespace, nil); err != nil {
			return nil, fmt.Errorf("namespace %s: %w", namespace, err)
		}
	}
	return s, nil
}

func decode[T Settings | Features | pin](data []byte, into *T) error {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	for {
		if err := decoder.Decode(into); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return config.SyntaxError(errors.New(inPlainWords.Replace(err.Error())), data)
		}
	}
}

const keys = "image, metrics, monitor, monitor-ca, gateway, gateway-name, direct-allow, memory-limit, cloud-controllers, pod-monitor, kube-apiserver, rollout"

var inPlainWords = strings.NewReplacer(
	"yaml: unmarshal errors:\n  ", "", "yaml: ", "", "into []string", "into a list", "into inject.Features", "into keys with values",
	"not found in type inject.Settings", "is not one of "+keys+", flags and namespaces",
	"not found in type inject.Features", "is not one of "+keys+" and flags",
	"not found in type inject.pin", "is not known to this version of kegress-inject",
)
