package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type container struct {
	Command, Args []string
	Env           []variable
	EnvFrom       []struct {
		Prefix                  string
		ConfigMapRef, SecretRef *reference
	}
}

type variable struct {
	Name, Value string
	ValueFrom   *struct{ ConfigMapKeyRef, SecretKeyRef *reference }
}

type reference struct {
	Name, Key string
	Optional  bool
}

// environment reads a container's variables as the kubelet would. It asks only for those that it needs, and no error quotes a value.
type environment struct {
	client    *Client
	namespace string
	container container
}

// firstOf returns the first of some variables that is not empty.
func (e environment) firstOf(ctx context.Context, names ...string) (string, error) {
	for _, name := range names {
		value, _, err := e.lookUp(ctx, name)
		if err != nil || value != "" {
			return value, err
		}
	}
	return "", nil
}

// lookUp takes the last of env that has the name, or else the last of envFrom.
func (e environment) lookUp(ctx context.Context, name string) (value string, found bool, err error) {
	for i, v := range slices.Backward(e.container.Env) {
		if v.Name == name {
			e.container.Env = e.container.Env[:i] // a value sees only those before it
			return e.valueOf(ctx, v)
		}
	}
	for _, source := range slices.Backward(e.container.EnvFrom) {
		key, fits := strings.CutPrefix(name, source.Prefix)
		if !fits {
			continue
		}
		data, err := e.read(ctx, source.ConfigMapRef, source.SecretRef)
		if err != nil {
			return "", false, fmt.Errorf("the agents' %s may come from %w", name, err)
		}
		if value, found := data[key]; found {
			return value, true, nil
		}
	}
	return "", false, nil
}

func (e environment) valueOf(ctx context.Context, v variable) (value string, found bool, err error) {
	if v.ValueFrom == nil {
		value, err = e.expand(ctx, v.Value)
		return value, true, err
	}
	ref := cmp.Or(v.ValueFrom.ConfigMapKeyRef, v.ValueFrom.SecretKeyRef)
	if ref == nil {
		return "", false, fmt.Errorf("the agents' %s comes from their own pod, which the gateway cannot follow; give it --proxy-server-host", v.Name)
	}
	data, err := e.read(ctx, v.ValueFrom.ConfigMapKeyRef, v.ValueFrom.SecretKeyRef)
	if err != nil {
		return "", false, fmt.Errorf("the agents' %s comes from %w", v.Name, err)
	}
	value, found = data[ref.Key]
	return value, found, nil
}

// read returns the data of whichever is set. Its error starts with that object's name.
func (e environment) read(ctx context.Context, configMap, secret *reference) (data map[string]string, err error) {
	ref, kind := configMap, "ConfigMap"
	switch {
	case configMap != nil:
		var object struct{ Data map[string]string }
		err = readInto(ctx, e.client, &object, "api/v1/namespaces", e.namespace, "configmaps", ref.Name)
		data = object.Data
	case secret != nil:
		ref, kind = secret, "Secret"
		var object struct{ Data map[string][]byte }
		err = readInto(ctx, e.client, &object, "api/v1/namespaces", e.namespace, "secrets", ref.Name)
		data = map[string]string{}
		for key, value := range object.Data {
			data[key] = string(value)
		}
	}
	if err != nil && (!ref.Optional || !errors.Is(err, errMissing)) {
		return nil, fmt.Errorf("the %s %s/%s, which the gateway's Role must let it get: %w", kind, e.namespace, ref.Name, err)
	}
	return data, nil
}

var variableUse = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) that is known, and $$ by $.
func (e environment) expand(ctx context.Context, text string) (_ string, failure error) {
	expanded := variableUse.ReplaceAllStringFunc(text, func(use string) string {
		if use == "$$" {
			return "$"
		}
		value, found, err := e.lookUp(ctx, use[len("$("):len(use)-len(")")])
		failure = cmp.Or(failure, err)
		if !found {
			return use
		}
		return value
	})
	return expanded, failure
}
