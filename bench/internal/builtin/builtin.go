// Package builtin is the Konnectivity server and agent inside kegress-bench. They
// link all of client-go, so they stay out of the lab, which tests build with the race detector.
package builtin

import (
	"os"

	"github.com/spf13/cobra"
	agent "sigs.k8s.io/apiserver-network-proxy/cmd/agent/app"
	agentoptions "sigs.k8s.io/apiserver-network-proxy/cmd/agent/app/options"
	server "sigs.k8s.io/apiserver-network-proxy/cmd/server/app"
	serveroptions "sigs.k8s.io/apiserver-network-proxy/cmd/server/app/options"

	"github.com/kegress/kegress/bench/internal/lab"
)

// RunChild runs one of the lab's roles and exits, if the first argument asks for one. Otherwise it returns.
func RunChild() {
	var cmd *cobra.Command
	switch {
	case len(os.Args) < 2:
		return
	case os.Args[1] == lab.ServerRole:
		options := serveroptions.NewProxyRunOptions()
		cmd = server.NewProxyCommand(new(server.Proxy), options)
		cmd.Flags().AddFlagSet(options.Flags())
	case os.Args[1] == lab.AgentRole:
		options := agentoptions.NewGrpcProxyAgentOptions()
		cmd = agent.NewAgentCommand(new(agent.Agent), options)
		cmd.Flags().AddFlagSet(options.Flags())
		cmd.PreRunE = func(*cobra.Command, []string) error { return lab.InstallTranslation() }
	case os.Args[1] == lab.GatewayRole:
		cmd = lab.GatewayCommand()
	default:
		return
	}
	cmd.SetArgs(os.Args[2:])
	if cmd.Execute() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}
