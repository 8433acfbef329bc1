// Package inject gives HyperShift's sidecars kegress's image: as an admission webhook, or in manifests.
package inject

import (
	"bytes"
	"cmp"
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

// settings is the file of --config.
type settings struct {
	All        features            `yaml:",inline"`
	Namespaces map[string]features `yaml:"namespaces"`
}

// features is what a sidecar gets. A key that one namespace leaves out has the value for all.
type features struct {
	Image       string    `yaml:"image"`
	Metrics     *bool     `yaml:"metrics"`
	Monitor     *[]string `yaml:"monitor"`
	Gateway     *string   `yaml:"gateway"`
	GatewayName *string   `yaml:"gateway-name"`
	DirectAllow *[]string `yaml:"direct-allow"`
}

func (s *settings) of(namespace string) features {
	own, all := s.Namespaces[namespace], s.All
	return features{
		cmp.Or(own.Image, all.Image), cmp.Or(own.Metrics, all.Metrics), cmp.Or(own.Monitor, all.Monitor),
		cmp.Or(own.Gateway, all.Gateway), cmp.Or(own.GatewayName, all.GatewayName), cmp.Or(own.DirectAllow, all.DirectAllow),
	}
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// environment returns the sidecar's variables, with these monitors.
func (f features) environment(monitors []string) (env []variable) {
	if len(monitors) > 0 {
		env = append(env, variable{config.EnvName("monitor"), strings.Join(monitors, " ")})
	}
	if networks := valueOf(f.DirectAllow); len(networks) > 0 {
		env = append(env, variable{config.EnvName("direct-allow"), strings.Join(networks, ",")})
	}
	if gateway := valueOf(f.Gateway); gateway != "" {
		env = append(env, variable{config.EnvName("gateway"), gateway})
		if name := valueOf(f.GatewayName); name != "" {
			env = append(env, variable{config.EnvName("gateway-name"), name})
		}
	}
	return env
}

// loadSettings refuses what a sidecar would not start with. path may be empty.
func loadSettings(image, path string) (*settings, error) {
	s := new(settings)
	if path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := s.decode(data); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	s.All.Image = cmp.Or(s.All.Image, image)
	for _, namespace := range slices.Insert(slices.Sorted(maps.Keys(s.Namespaces)), 0, "") {
		f := s.of(namespace)
		err := wouldStart(config.HTTPS, nil, f.environment(valueOf(f.Monitor)))
		if f.Image == "" || len(strings.Fields(f.Image)) != 1 || strings.TrimSpace(f.Image) != f.Image || strings.Contains(f.Image, "$(") {
			err = errors.New("--image, or the key image, must name kegress's image")
		}
		if err != nil && namespace != "" {
			return nil, fmt.Errorf("%s, namespace %s: %w", path, namespace, err)
		} else if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *settings) decode(data []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	for {
		if err := decoder.Decode(s); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return config.SyntaxError(errors.New(inPlainWords.Replace(err.Error())), data)
		}
	}
}

var inPlainWords = strings.NewReplacer(
	"yaml: unmarshal errors:\n  ", "", "yaml: ", "", "into []string", "into a list",
	"not found in type inject.settings", "is not one of image, metrics, monitor, gateway, gateway-name, direct-allow and namespaces",
	"not found in type inject.features", "is not one of image, metrics, monitor, gateway, gateway-name and direct-allow",
)
