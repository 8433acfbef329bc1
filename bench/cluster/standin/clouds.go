package main

import (
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources"
	ibm "github.com/IBM/go-sdk-core/v5/core"
	"github.com/IBM/platform-services-go-sdk/resourcecontrollerv2"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
)

// clouds has, by a controller's name, what it does first: it gets credentials and uses them, with its SDK's own transport.
// Each is given the address of its mock, and tries once.
var clouds = map[string]func(ctx context.Context, mock string) (answer string, _ error){
	"aws-cloud-controller-manager":       askAWS,
	"azure-cloud-controller-manager":     askAzure,
	"gcp-cloud-controller-manager":       askGCP,
	"openstack-cloud-controller-manager": askOpenStack,
	"ibm-cloud-controller-manager":       askIBM,
}

const tokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"

func askAWS(ctx context.Context, mock string) (string, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithRetryMaxAttempts(1), config.WithBaseEndpoint(mock))
	if err != nil {
		return "", err
	}
	caller, err := sts.NewFromConfig(settings).GetCallerIdentity(ctx, nil)
	if err != nil {
		return "", err
	}
	return *caller.Account, nil
}

func askAzure(ctx context.Context, mock string) (string, error) {
	options := policy.ClientOptions{Retry: policy.RetryOptions{MaxRetries: -1}, Cloud: cloud.Configuration{
		ActiveDirectoryAuthorityHost: mock,
		Services:                     map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: mock, Audience: mock}},
	}}
	credential, err := azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
		ClientOptions: options, TenantID: "tenant", ClientID: "controller", TokenFilePath: tokenFile, DisableInstanceDiscovery: true,
	})
	if err != nil {
		return "", err
	}
	groups, err := armresources.NewResourceGroupsClient("subscription", credential, &arm.ClientOptions{ClientOptions: options})
	if err != nil {
		return "", err
	}
	group, err := groups.Get(ctx, "nodes", nil)
	if err != nil {
		return "", err
	}
	return *group.Name, nil
}

func askGCP(ctx context.Context, mock string) (string, error) {
	account := `{"type": "external_account", "audience": "controller", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": "` + mock + `/token", "credential_source": {"file": "` + tokenFile + `"}}`
	credentials, err := google.CredentialsFromJSONWithType(ctx, []byte(account), google.ExternalAccount, compute.ComputeScope)
	if err != nil {
		return "", err
	}
	service, err := compute.NewService(ctx, option.WithTokenSource(credentials.TokenSource), option.WithEndpoint(mock+"/compute/v1/"))
	if err != nil {
		return "", err
	}
	instance, err := service.Instances.Get("project", "zone", "node").Context(ctx).Do()
	if err != nil {
		return "", err
	}
	return instance.Name, nil
}

func askOpenStack(ctx context.Context, mock string) (string, error) {
	provider, err := openstack.AuthenticatedClient(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: mock + "/v3", ApplicationCredentialID: "controller", ApplicationCredentialSecret: "secret",
	})
	if err != nil {
		return "", err
	}
	server, err := servers.Get(ctx, &gophercloud.ServiceClient{ProviderClient: provider, Endpoint: mock + "/"}, "node").Extract()
	if err != nil {
		return "", err
	}
	return server.Name, nil
}

func askIBM(ctx context.Context, mock string) (string, error) {
	service, err := resourcecontrollerv2.NewResourceControllerV2(&resourcecontrollerv2.ResourceControllerV2Options{
		URL: mock, Authenticator: &ibm.IamAuthenticator{ApiKey: "key", URL: mock},
	})
	if err != nil {
		return "", err
	}
	workspace, _, err := service.GetResourceInstanceWithContext(ctx, service.NewGetResourceInstanceOptions("workspace"))
	if err != nil {
		return "", err
	}
	return *workspace.Name, nil
}
