package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	admission "k8s.io/api/admissionregistration/v1"
	apps "k8s.io/api/apps/v1"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the kubeconfig's auth-provider, as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kegress/kegress/internal/app/kube"
)

const (
	requestTimeout = time.Minute
	pageSize       = "500"
)

// api is the management cluster's. It has client-go's REST client alone: the clientset takes minutes to compile for each kind of test.
type api struct {
	rest.Interface
	config *rest.Config
	// skew is how far the API server's clock is ahead of this machine's.
	skew atomic.Int64
}

// LoadConfig finds the API server as kubectl does. Either argument may be empty.
func LoadConfig(kubeconfig, context string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	if _, err := rules.Load(); err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", kube.WithoutContents(err, rules.GetLoadingPrecedence()))
	}
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig; set KUBECONFIG or --kubeconfig to the management cluster's")
	} else if err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	config.UserAgent = "kegress-inject"
	config.QPS = 100
	config.Burst = 200
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func connect(config *rest.Config) (*api, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(core.AddToScheme, apps.AddToScheme, policy.AddToScheme, admission.AddToScheme, authorization.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	a := &api{config: config}
	own := rest.CopyConfig(config)
	own.GroupVersion = &core.SchemeGroupVersion
	own.APIPath = "/api"
	own.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	own.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	own.Timeout = requestTimeout
	own.Wrap(a.followClock)
	var err error
	if a.Interface, err = rest.RESTClientFor(own); err != nil {
		return nil, fmt.Errorf("the kubeconfig: %w", err)
	}
	return a, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// followClock reads each answer's date. That has whole seconds, so a small difference is none.
func (a *api) followClock(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		if err != nil {
			return nil, err
		}
		if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
			skew := time.Until(date)
			if skew.Abs() < 3*time.Second {
				skew = 0
			}
			a.skew.Store(int64(skew))
		}
		return resp, nil
	})
}

// clusterTime converts one of this machine's. A command on a laptop shares its deadlines with the controller and the kubelets.
func (a *api) clusterTime(local time.Time) time.Time { return local.Add(time.Duration(a.skew.Load())) }

func (a *api) get(ctx context.Context, into runtime.Object, path ...string) error {
	return a.Get().AbsPath(path...).Do(ctx).Into(into)
}

// readJSON is an [inject.Reader].
func (a *api) readJSON(ctx context.Context, path ...string) ([]byte, error) {
	result := a.Get().AbsPath(path...).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil, kube.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return result.Raw()
}

// withBody sends JSON, since the client would encode for its own group only.
func withBody[T any](r *rest.Request, object T) *rest.Request {
	body, _ := json.Marshal(object) // each is an API type, or strings
	return r.Body(body)
}

func (a *api) create(path ...string) *rest.Request {
	return a.Post().AbsPath(path...).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

// applying makes an object, or sets these of its fields. It writes nothing if they are so.
func applying[T object | core.Secret](a *api, fields T, path ...string) *rest.Request {
	return withBody(a.Patch(types.ApplyPatchType).AbsPath(path...).Param("fieldManager", WebhookName).Param("force", "true"), fields)
}

// remove takes an object that is gone, or that the preconditions no longer fit, for removed.
func (a *api) remove(ctx context.Context, only *meta.Preconditions, path ...string) error {
	request := a.Delete().AbsPath(path...).SetHeader("Content-Type", runtime.ContentTypeJSON)
	err := withBody(request, meta.DeleteOptions{Preconditions: only}).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// eachPage keeps one page at a time.
func eachPage[L any, P interface {
	*L
	runtime.Object
	meta.ListInterface
}](ctx context.Context, a *api, path, labelSelector string, visit func(P)) error {
	for next := ""; ; {
		page := P(new(L))
		request := a.Get().AbsPath(path).Param("labelSelector", labelSelector).Param("limit", pageSize).Param("continue", next)
		if err := request.Do(ctx).Into(page); err != nil {
			return err
		}
		visit(page)
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

const namespacesPath = "/api/v1/namespaces"

// pathOf is for the core group's resources.
func pathOf(namespace, resource string) string {
	return namespacesPath + "/" + namespace + "/" + resource
}

// The rights that each way needs in all namespaces.
var (
	rightsToGoBack = []string{"list pods", "list policy:poddisruptionbudgets", "get namespaces", "patch namespaces", "create pods/eviction"}
	// RightsToRollOut includes those.
	RightsToRollOut = append([]string{"create pods", "delete pods", "create pods/exec", "create pods/portforward"}, rightsToGoBack...)
)

// Require fails unless the user has each right, written "verb [group:]resource[/subresource]".
func (a *api) Require(ctx context.Context, rights ...string) error {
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
		request := withBody(a.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"), review)
		if err := request.Do(ctx).Into(&review); err != nil {
			return fmt.Errorf("the API server at %s: %w", a.config.Host, err)
		}
		if !review.Status.Allowed {
			missing = append(missing, right)
		}
	}
	if missing != nil {
		return refuse("nothing was changed, since this is not permitted in all namespaces: %s", strings.Join(missing, ", "))
	}
	return nil
}

// refusal is an error that no second attempt mends, such as a bad setting.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// lasts tells such an error, or the API server's refusal, from a fault that may pass.
func lasts(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// backOff doubles first for each failure after the first, up to most.
func backOff(failures int, first, most time.Duration) time.Duration {
	return min(first<<min(failures-1, 16), most)
}
