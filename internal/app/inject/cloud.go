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
var cloudControllers = map[string]string{
	"aws":       "/bin/aws-cloud-controller-manager",
	"azure":     "/bin/azure-cloud-controller-manager",
	"gcp":       "/bin/gcp-cloud-controller-manager",
	"openstack": "/usr/bin/openstack-cloud-controller-manager",
	"powervs":   "/bin/ibm-cloud-controller-manager",
}

// notProxied is the controller's own API server, and what its node serves: metadata and pod identity. A proxy would answer
// with its own machine's. The node's cloud need not be the controller's, so each gets them all.
var notProxied = strings.Join([]string{
	"kube-apiserver",
	"169.254.0.0/16,169.254.169.254",
	"169.254.170.2,169.254.170.23,fd00:ec2::254,fd00:ec2::23", // AWS
	"168.63.129.16", // Azure
	"metadata,metadata.google.internal,metadata.google.internal.,metadata.goog,fd20:ce::254", // GCP
	"fe80::a9fe:a9fe", // OpenStack
	"api.metadata.cloud.ibm.com,api.metadata.power-iaas.cloud.ibm.com", // IBM
}, ",")

const (
	// ownContainer names one that is not in HyperShift's template.
	ownContainer = "kegress"
	// cloudSidecar makes it a native sidecar, so that it is there before the controller and outlasts it.
	// It meets the standard "restricted" by itself, since only OpenShift has an SCC to fill that in.
	cloudSidecar = `{"restartPolicy": "Always", "imagePullPolicy": "IfNotPresent",
		"startupProbe": {"exec": {"command": ["/usr/bin/kegress", "ready"]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 60},
		"securityContext": {"readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
			"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}}`
	// imageUser is the Dockerfile's.
	imageUser = 65532
)

// cloudArguments need no tunnel, since the controller initialises the nodes that the agents run on.
var cloudArguments = []string{
	"--konnectivity-mode=none", "--connect-directly-to-cloud-apis", "--cloud-api-hosts=*", "--cloud-api-exclude=", "--shutdown-delay=0s",
}

var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}

// cloudController returns the index of the container that f gives a sidecar, or -1.
func (p *Pod) cloudController(f Features) int {
	return slices.IndexFunc(p.Spec.Containers, func(c container) bool {
		runs := func(cloud string) bool { return cloudControllers[cloud] == c.Command[0] }
		return len(c.Command) > 0 && slices.ContainsFunc(valueOf(f.CloudControllers), runs)
	})
}

// addToCloudController moves the controller's proxy variables to a new sidecar, and points it at that.
func (c *change) addToCloudController() error {
	at := c.cloudController(c.Features)
	if at < 0 || slices.ContainsFunc(c.Spec.InitContainers, func(k container) bool { return k.Name == ownContainer }) {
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
	if err := c.settings.starts.check(config.Serve, cloudArguments, moved); err != nil {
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
		add(path, json.RawMessage(cloudSidecar)), add(path+"/name", ownContainer), add(path+"/image", c.Image), add(path+"/resources", resources),
		add(path+"/command", []string{"/usr/bin/kegress", "serve"}), add(path+"/args", cloudArguments),
		add(fmt.Sprintf("/spec/containers/%d/env", at), append(kept,
			variable{Name: "HTTP_PROXY", Value: local}, variable{Name: "HTTPS_PROXY", Value: local}, variable{Name: "NO_PROXY", Value: bypass})),
	}, appendTo(path+"/env", []variable{}, moved), appendTo(path+"/ports", []port{}, ports))
	if user := c.Spec.SecurityContext.RunAsUser; user != nil && *user == 0 { // with which runAsNonRoot would not start
		c.patch = append(c.patch, add(path+"/securityContext/runAsUser", imageUser))
	}
	return nil
}
