// Package controller calls the rollout's step for ever. It keeps no pod and no setting in memory: a watch only tells it which
// control plane to read again. It alone links controller-runtime, which takes minutes to compile.
package controller

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kegress/kegress/internal/app/rollout"
)

const (
	// workers bounds the steps under way, each of which holds one namespace's pods.
	workers = 16
	// A lease that is renewed so seldom outlasts a minute without the API server. One that is given up passes on sooner.
	leaseDuration, renewDeadline, retryPeriod = 75 * time.Second, 60 * time.Second, 10 * time.Second
	// declaration is the key of the queue that stands for no control plane.
	declaration = ""
)

// rights are those that it needs in all namespaces, besides a command's.
var rights = []string{"list namespaces", "watch namespaces", "watch pods", "create events"}

// Run is an [inject.Controller]. It starts again after an error, or a lost lease.
func Run(ctx context.Context, log *slog.Logger, registry prometheus.Registerer) {
	logger := logr.FromSlogHandler(log.Handler())
	runtimelog.SetLogger(logger)
	ctx = klog.NewContext(ctx, logger)
	exported := new(metrics)
	registry.MustRegister(exported)
	delays := wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.1, Steps: 10, Cap: time.Minute}
	for {
		err := run(ctx, log, exported)
		exported.waves.Store(nil)
		if ctx.Err() != nil {
			return
		}
		log.Error("the controller does not run; the webhook goes on", "error", err)
		select {
		case <-time.After(delays.Step()):
		case <-ctx.Done():
			return
		}
	}
}

// leader is one term of the controller.
type leader struct {
	log        *slog.Logger
	fleet      *rollout.Fleet
	waves      *rollout.Waves
	metrics    *metrics
	clients    kubernetes.Interface
	manager    manager.Manager
	controller controller.TypedController[string]
	// home is the webhook's namespace.
	home string

	mu sync.Mutex
	// queue is there once the lease is.
	queue workqueue.TypedInterface[string]
	// watched has the kinds of kept objects that have a watch.
	watched []schema.GroupVersionKind
	halted  bool
}

func run(ctx context.Context, log *slog.Logger, exported *metrics) error {
	config, err := rollout.LoadConfig("", "")
	if err != nil {
		return err
	}
	l := &leader{log: log, metrics: exported}
	l.waves = &rollout.Waves{Wake: l.enqueue}
	if l.fleet, err = rollout.Open(config, l.report); err != nil {
		return err
	}
	if err := l.fleet.Require(ctx, slices.Concat(rights, rollout.RightsToRollOut)...); err != nil {
		return fmt.Errorf("%w; apply the component deploy/inject/controller", err)
	}
	declared, err := l.fleet.Declared(ctx)
	if err != nil {
		return err
	}
	l.home = declared.Namespace
	if err := l.setUp(ctx, config); err != nil {
		return err
	}
	return l.manager.Start(ctx)
}

func (l *leader) setUp(ctx context.Context, config *rest.Config) (err error) {
	if l.clients, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	l.manager, err = manager.New(config, manager.Options{
		Logger:                        klog.FromContext(ctx),
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		Cache:                         cacheOptions(l.home),
		LeaderElection:                true,
		LeaderElectionID:              rollout.WebhookName,
		LeaderElectionNamespace:       l.home,
		LeaderElectionReleaseOnCancel: true, // and a step that is still under way can do no harm
		LeaseDuration:                 new(leaseDuration),
		RenewDeadline:                 new(renewDeadline),
		RetryPeriod:                   new(retryPeriod),
	})
	if err != nil {
		return err
	}
	l.controller, err = controller.NewTyped("fleet", l.manager, controller.TypedOptions[string]{
		Reconciler:              reconcile.TypedFunc[string](l.reconcile),
		MaxConcurrentReconciles: workers,
		LogConstructor:          func(*string) logr.Logger { return klog.FromContext(ctx).V(1) }, // only its errors
		SkipNameValidation:      new(true),                                                       // each term has the same
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, 5*time.Minute),
	})
	if err != nil {
		return err
	}
	return l.watch()
}

func (l *leader) enqueue(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue != nil {
		l.queue.Add(key)
	}
}

func (l *leader) reconcile(ctx context.Context, namespace string) (reconcile.Result, error) {
	if namespace == declaration {
		return reconcile.Result{}, l.readDeclaration(ctx)
	}
	order := l.waves.Order(namespace)
	result := l.fleet.Step(ctx, namespace, order)
	if ctx.Err() != nil {
		return reconcile.Result{}, nil //nolint:nilerr // the term is over
	}
	result, news := l.waves.Note(namespace, order, result)
	switch {
	case result.State == rollout.Unknown:
		l.log.Warn("a request has failed, and is made again", "namespace", namespace, "error", result.Why)
	case news:
		l.reportState(ctx, namespace, result)
	}
	return reconcile.Result{RequeueAfter: result.Again}, l.watchKept(result.Keeps)
}

func (l *leader) readDeclaration(ctx context.Context) error {
	declared, err := l.fleet.Declared(ctx)
	l.metrics.waves.Store(l.waves)
	if err != nil {
		l.waves.Declare(nil, nil)
		return err
	}
	namespaces, err := l.controlPlanes(ctx)
	if err != nil {
		return err
	}
	if !l.waves.Declare(declared, namespaces) {
		return nil
	}
	l.log.Info("a declaration is in force", "digest", declared.Digest, "control_planes", len(namespaces))
	for _, namespace := range namespaces {
		l.enqueue(namespace)
	}
	return l.fleet.RemoveUnusedSecrets(ctx, declared)
}
