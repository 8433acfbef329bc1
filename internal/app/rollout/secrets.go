package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

const (
	// storedAnnotation has when a step was last about to name a Secret in a pin.
	storedAnnotation = "kegress-stored"
	// storedGrace keeps a Secret whose pin is yet to be written.
	storedGrace = 10 * time.Minute
)

// storeSecret keeps the wanted features beside the file that they came from. All control planes with the same share it.
func (p *plane) storeSecret(ctx context.Context, name string) error {
	secret := core.Secret{
		TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: meta.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{inject.RolledOut: "true"},
			Annotations: map[string]string{storedAnnotation: p.now.UTC().Format(time.RFC3339)},
		},
		Data: map[string][]byte{inject.SecretKey: []byte(p.want.Text())},
	}
	if err := applying(p.api, secret, pathOf(p.declared.Namespace, "secrets"), name).Do(ctx).Error(); err != nil {
		return fmt.Errorf("its settings may hold a password, and cannot be kept in a Secret: %w", err)
	}
	return nil
}

// RemoveUnusedSecrets removes those that no pin names any longer, with their old passwords.
func (f *Fleet) RemoveUnusedSecrets(ctx context.Context, declared *Declaration) error {
	var unused []meta.ObjectMeta
	path := pathOf(declared.Namespace, "secrets")
	err := eachPage(ctx, f.api, path, inject.RolledOut, func(page *core.SecretList) {
		for _, secret := range page.Items {
			stored, err := time.Parse(time.RFC3339, secret.Annotations[storedAnnotation])
			if err == nil && f.clusterTime(time.Now()).Sub(stored) > storedGrace {
				unused = append(unused, secret.ObjectMeta)
			}
		}
	})
	if err != nil || len(unused) == 0 {
		return err
	}
	err = eachPage(ctx, f.api, namespacesPath, "", func(page *core.NamespaceList) {
		for _, namespace := range page.Items {
			pins := namespace.Annotations[inject.RolledOut] + namespace.Annotations[undoAnnotation]
			unused = slices.DeleteFunc(unused, func(secret meta.ObjectMeta) bool { return strings.Contains(pins, secret.Name) })
		}
	})
	if err != nil {
		return err
	}
	for _, secret := range unused {
		if err := f.remove(ctx, &meta.Preconditions{ResourceVersion: &secret.ResourceVersion}, path, secret.Name); err != nil {
			return err
		}
	}
	return nil
}
