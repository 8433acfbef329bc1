package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	admission "k8s.io/api/admissionregistration/v1"
	apps "k8s.io/api/apps/v1"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/kegress/kegress/internal/app/kube"
)

const (
	requestTimeout = time.Minute
	pageSize       = "500"
	// maxOutput bounds what is read of a log or a command.
	maxOutput = 256 << 10
)

// api is the management cluster's. It has client-go's REST client alone: the clientset would take minutes to compile.
type api struct {
	rest.Interface
	config *rest.Config
}

func connect(kubeconfig, context string) (*api, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	raw, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", kube.WithoutContents(err, rules.GetLoadingPrecedence()))
	}
	config, err := clientcmd.NewDefaultClientConfig(*raw, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		if config, err = rest.InClusterConfig(); err != nil {
			return nil, errors.New("there is no kubeconfig; set KUBECONFIG or --kubeconfig to the management cluster's")
		}
	} else if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(core.AddToScheme, apps.AddToScheme, policy.AddToScheme, admission.AddToScheme, authorization.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.GroupVersion, config.APIPath, config.NegotiatedSerializer = &core.SchemeGroupVersion, "/api", serializer.NewCodecFactory(scheme).WithoutConversion()
	config.AcceptContentTypes, config.UserAgent = runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON, "kegress-inject"
	config.QPS, config.Burst, config.Timeout, config.WarningHandler = 100, 200, requestTimeout, rest.NoWarnings{}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	return &api{client, config}, nil
}

func (a *api) get(ctx context.Context, into runtime.Object, path ...string) error {
	return a.Get().AbsPath(path...).Do(ctx).Into(into)
}

// withBody sends JSON, since the client would encode for its own group only.
func withBody[T any](r *rest.Request, object T) *rest.Request {
	body, _ := json.Marshal(object) // each is an API type, or strings
	return r.Body(body)
}

func (a *api) create(path ...string) *rest.Request {
	return a.Post().AbsPath(path...).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

// eachPage keeps one page at a time.
func eachPage[L any, P interface {
	*L
	runtime.Object
	meta.ListInterface
}](ctx context.Context, a *api, path, labelSelector string, visit func(P)) error {
	for next := ""; ; {
		page := P(new(L))
		if err := a.Get().AbsPath(path).Param("labelSelector", labelSelector).Param("limit", pageSize).Param("continue", next).Do(ctx).Into(page); err != nil {
			return err
		}
		if visit(page); page.GetContinue() == "" {
			return nil
		}
		next = page.GetContinue()
	}
}

func podsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

// require fails unless the user has each right, written "verb [group:]resource[/subresource]".
func (a *api) require(ctx context.Context, rights ...string) error {
	var missing []string
	for _, right := range rights {
		var review authorization.SelfSubjectAccessReview
		r := new(authorization.ResourceAttributes)
		r.Verb, r.Resource, _ = strings.Cut(right, " ")
		if group, resource, ok := strings.Cut(r.Resource, ":"); ok {
			r.Group, r.Resource = group, resource
		}
		r.Resource, r.Subresource, _ = strings.Cut(r.Resource, "/")
		review.Spec.ResourceAttributes = r
		if err := withBody(a.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), review).Do(ctx).Into(&review); err != nil {
			return fmt.Errorf("the API server at %s: %w", a.config.Host, err)
		}
		if !review.Status.Allowed {
			missing = append(missing, right)
		}
	}
	if missing != nil {
		return fmt.Errorf("nothing was changed, since you may not do this in all namespaces: %s", strings.Join(missing, ", "))
	}
	return nil
}

// exec goes by the kubelet, so no NetworkPolicy of the control plane stands in its way.
func (a *api) exec(ctx context.Context, pod *core.Pod, container string, command ...string) (string, error) {
	request := a.Post().AbsPath(podsOf(pod.Namespace), pod.Name, "exec").Param("container", container).Param("stdout", "true").Param("stderr", "true")
	for _, word := range command {
		request.Param("command", word)
	}
	executor, err := remotecommand.NewSPDYExecutor(a.config, "POST", request.URL())
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var out capped
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out, Stderr: io.Discard}); ctx.Err() != nil {
		return "", ctx.Err() // and out may still be written to
	}
	return out.String(), err
}

type capped struct{ text strings.Builder }

func (c *capped) Write(p []byte) (int, error) {
	c.text.Write(p[:min(len(p), maxOutput-c.text.Len())])
	return len(p), nil
}

func (c *capped) String() string { return c.text.String() }
