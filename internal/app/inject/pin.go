package inject

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Reader gets an object from the management cluster's API server, as JSON. Its error is [kube.ErrNotFound] if there is none.
type Reader func(ctx context.Context, path ...string) ([]byte, error)

// pin is the annotation [RolledOut]: the features themselves, or the "namespace/name" of a Secret that has them.
type pin struct {
	Features `yaml:",inline"`
	Secret   string `yaml:"secret"`
}

// SecretKey is where such a Secret has the [Features.Text].
const SecretKey = "settings"

var secretReference = regexp.MustCompile(`^([a-z0-9-]+)/(` + RolledOut + `-[0-9a-f]+)$`)

// Pin returns the text of the annotation [RolledOut]. Many may read a namespace, so features that may hold a
// credential stay in the webhook's namespace, home. The caller then stores them there, in the Secret that is named.
func (f Features) Pin(home string) (text, secret string) {
	mayBeSecret := func(value string) bool { return strings.ContainsAny(value, "@?") } // a URL's user, or its query
	if !slices.ContainsFunc(slices.Concat(f.arguments(), valueOf(f.Monitor)), mayBeSecret) {
		return f.Text(), ""
	}
	secret = RolledOut + "-" + f.Digest()
	return fmt.Sprintf(`{"secret":"%s/%s"}`, home, secret), secret
}

// Pinned returns the features that the text of the annotation [RolledOut] stands for.
func Pinned(ctx context.Context, read Reader, text string) (Features, error) {
	var p pin
	if err := decode([]byte(text), &p); err != nil {
		return Features{}, fmt.Errorf("the annotation %s: %w", RolledOut, err)
	}
	if p.Secret == "" && p.Image != "" {
		return p.Features, nil
	}
	at := secretReference.FindStringSubmatch(p.Secret)
	if at == nil {
		return Features{}, fmt.Errorf("the annotation %s names neither an image nor a rollout's Secret", RolledOut)
	}
	var secret struct{ Data map[string][]byte }
	err := readInto(ctx, read, &secret, "api/v1/namespaces", at[1], "secrets", at[2])
	if err == nil {
		err = decode(secret.Data[SecretKey], &p.Features)
	}
	if err != nil {
		return Features{}, fmt.Errorf("the Secret %s, which has the settings of the last rollout: %w", p.Secret, err)
	}
	return p.Features, nil
}

func readInto[T any](ctx context.Context, read Reader, into *T, path ...string) error {
	body, err := read(ctx, path...)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}
