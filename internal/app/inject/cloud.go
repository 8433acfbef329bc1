package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/app/config"
)

// cloudControllers has each one's command. HyperShift gives them no sidecar to swap.
var cloudControllers = map[string]string{"aws": "/bin/aws-cloud-controller-manager"}

const (
	cloudSidecar = "kegress"
	// notProxied is the controller's own API server, and what its node serves: metadata and pod identity.
	notProxied = "kube-apiserver,169.254.0.0/16,169.254.169.254,169.254.170.2,169.254.170.23,fd00:ec2::254,fd00:ec2::23"
	// cloudSidecarRest makes it a native sidecar, so that it is there before the controller and outlasts it.
	cloudSidecarRest = `{"restartPolicy": "Always", "imagePullPolicy": "IfNotPresent",
		"startupProbe": {"exec": {"command": ["/usr/bin/kegress", "ready"]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 60},
		"securityContext": {"readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}`
)

// cloudArguments need no tunnel, since the controller initialises the nodes that the agents run on.
var cloudArguments = []string{"--konnectivity-mode=none", "--connect-directly-to-cloud-apis", "--cloud-api-hosts=*", "--cloud-api-exclude=", "--shutdown-delay=0s"}

var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}

// addToCloudController moves the controller's proxy variables to a new sidecar, and points it at that.
func (c *change) addToCloudController() error {
	at := slices.IndexFunc(c.Spec.Containers, func(k container) bool {
		return len(k.Command) > 0 && slices.ContainsFunc(valueOf(c.CloudControllers), func(cloud string) bool { return cloudControllers[cloud] == k.Command[0] })
	})
	if at < 0 || slices.ContainsFunc(c.Spec.InitContainers, func(k container) bool { return k.Name == cloudSidecar }) {
		return nil
	}
	if c.Spec.HostNetwork {
		return errors.New("the cloud controller is on its node's network, where a sidecar would serve every other process")
	}
	var kept, moved []variable
	bypass := notProxied
	for _, v := range c.Spec.Containers[at].Env {
		name := strings.ToUpper(v.Name)
		switch {
		case !slices.Contains(proxyVariables, name):
			kept = append(kept, v)
			continue
		case v.From != nil:
			return fmt.Errorf("the cloud controller's %s comes from elsewhere, and cannot be checked", name)
		case name == "NO_PROXY" && v.Value != "":
			bypass += "," + v.Value
		}
		moved = append(moved, v)
	}
	address, ports := c.metricsFor(container{})
	if ports != nil {
		moved = append(moved, address)
	}
	if err := c.starts.check(config.Serve, cloudArguments, moved); err != nil {
		return fmt.Errorf("the cloud controller's sidecar: %w", err)
	}
	const path, local = "/spec/initContainers/0", "http://127.0.0.1:8090"
	resources := map[string]map[string]string{"requests": {"cpu": "10m", "memory": "30Mi"}}
	if limit := valueOf(c.MemoryLimit); limit != "" {
		resources["limits"] = map[string]string{"memory": limit}
	}
	if len(c.Spec.InitContainers) == 0 {
		c.patch = append(c.patch, add("/spec/initContainers", []named{}))
	}
	c.patch = slices.Concat(c.patch, []operation{
		add(path, json.RawMessage(cloudSidecarRest)), add(path+"/name", cloudSidecar), add(path+"/image", c.Image), add(path+"/resources", resources),
		add(path+"/command", []string{"/usr/bin/kegress", "serve"}), add(path+"/args", cloudArguments),
		add(fmt.Sprintf("/spec/containers/%d/env", at), append(kept,
			variable{Name: "HTTP_PROXY", Value: local}, variable{Name: "HTTPS_PROXY", Value: local}, variable{Name: "NO_PROXY", Value: bypass})),
	}, appendTo(path+"/env", []variable{}, moved), appendTo(path+"/ports", []port{}, ports))
	return nil
}
