package cli

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"nodemoat/internal/confine"
	"nodemoat/internal/confine/webhook"
	"nodemoat/internal/controller"
)

func newWebhook(env Env) *cobra.Command {
	var process daemon
	var options webhook.Options
	cmd := &cobra.Command{
		Use:   "webhook",
		Short: "Hold evictions, exec and reads to an agent's own node",
		Long: `Hold evictions, exec and reads to an agent's own node.

An admission policy cannot see an evicted pod, and never sees a read. The webhook
looks the target up and applies the agent's installed NodeAgentPolicy. It runs
until it is stopped.

"nodemoat confine --webhook-service" or "--webhook-url" has the API server ask it
about evictions and exec. With --authorizer it also judges reads, and denies those
of a quarantined node; "nodemoat webhook config" prints the API server's files.`,
		Example: `  nodemoat webhook --listen :9443 --tls-cert tls.crt --tls-key tls.key
  nodemoat webhook --listen :9443 --tls-cert tls.crt --tls-key tls.key --authorizer --client-ca-file clients.crt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case options.Listen == "" || options.Cert == "" || options.Key == "":
				return errors.New("--listen, --tls-cert and --tls-key are required")
			case options.ClientCA == "" && options.Authorizer:
				return errors.New("--authorizer needs --client-ca-file, or anyone who reaches the port could ask which Secrets are on which node")
			case options.ClientCA == "" && len(options.ClientNames) > 0:
				return errors.New("--client-names needs --client-ca-file")
			}
			return process.run(cmd.Context(), env, func(ctx context.Context, process controller.Options) error {
				return webhook.Run(ctx, process, options)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Listen, "listen", "", "Answer the API server on this HOST:PORT")
	flags.StringVar(&options.Cert, "tls-cert", "", "Serving certificate; it and the other files may be replaced while it runs")
	flags.StringVar(&options.Key, "tls-key", "", "Key of the serving certificate")
	flags.StringVar(&options.ClientCA, "client-ca-file", "", "Answer only callers with a certificate from this CA")
	flags.StringSliceVar(&options.ClientNames, "client-names", nil, "Answer only certificates with these common names")
	flags.BoolVar(&options.Authorizer, "authorizer", false, "Also judge reads, as a deny-only authorizer")
	flags.DurationVar(&options.ShutdownDelay, "shutdown-delay", 0, "Go on answering for this long after SIGTERM, while a Service drops the pod")
	process.addFlags(cmd)
	cmd.AddCommand(newWebhookConfig(env))
	return cmd
}

func newWebhookConfig(env Env) *cobra.Command {
	var in input
	var setup webhook.Setup
	var caFile, into string
	cmd := &cobra.Command{
		Use:   "config [PATH|-]...",
		Short: "Print the AuthorizationConfiguration and the API server's other files",
		Long: `Print the AuthorizationConfiguration and the API server's other files.

The files have the API server ask the webhook about reads, and show it a client
certificate. They list the accounts whose installed policy has "reads" in Deny
mode, so renew them when nodemoat confine says so. With no PATH it reads the
current cluster; a PATH holds the output of nodemoat confine.`,
		Example: `  nodemoat webhook config --url https://127.0.0.1:9443 --ca-file ca.crt
  nodemoat webhook config --url https://127.0.0.1:9443 --ca-file ca.crt --write /etc/kubernetes/nodemoat`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if !path.IsAbs(setup.Dir) {
				return fmt.Errorf("--dir %q must be an absolute path", setup.Dir)
			}
			if setup.URL == "" || setup.Namespace == "" {
				return errors.New("--url and --webhook-namespace must say where the webhook is")
			}
			if err := completeEndpoint(&setup.Endpoint, caFile, "--webhook-namespace", "--url", "--ca-file"); err != nil {
				return err
			}
			s, err := in.load(cmd.Context(), env, paths)
			if err != nil {
				return err
			}
			files, err := setup.Files(s)
			if err != nil {
				return err
			}
			if err := putFiles(env, into, files); err != nil {
				return fmt.Errorf("writing the files: %w", err)
			}
			for _, unknown := range s.Unknowns {
				env.say("Not known: %s", unknown.Message)
			}
			env.say("Put these in %s for every API server, with a %s and %s that the webhook's --client-ca-file accepts.", setup.Dir, webhook.ClientCertFile, webhook.ClientKeyFile)
			env.say("The first time, drop --authorization-mode, carry over any authorizer but Node and RBAC, and add:")
			env.say("  --authorization-config=%s", path.Join(setup.Dir, webhook.AuthorizationFile))
			env.say("  --admission-control-config-file=%s", path.Join(setup.Dir, webhook.AdmissionFile))
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&setup.URL, "url", "", "Where the API server reaches the webhook: https://HOST:PORT")
	flags.StringVar(&caFile, "ca-file", "", "File with the CA of the webhook's certificate (default: the API server's system roots)")
	flags.StringVar(&setup.Namespace, "webhook-namespace", controller.DefaultNamespace, "Namespace that the webhook runs in")
	flags.StringVar(&setup.Dir, "dir", "/etc/kubernetes/nodemoat", "Folder in which the API server will find the files")
	flags.StringVar(&into, "write", "", "Write the files into this folder, and not to stdout")
	in.addFlags(cmd)
	return cmd
}

// completeEndpoint checks an endpoint and reads its CA. It takes the names of the flags for its errors.
func completeEndpoint(at *confine.Endpoint, caFile, namespaceFlag, urlFlag, caFlag string) (err error) {
	if at.Namespace != "" && len(content.IsDNS1123Label(at.Namespace)) > 0 {
		return fmt.Errorf("%s %q is not a valid namespace", namespaceFlag, at.Namespace)
	}
	if err := confine.ValidateWebhookURL(at.URL); err != nil && at.URL != "" {
		return fmt.Errorf("%s %q %w", urlFlag, at.URL, err)
	}
	if caFile == "" {
		return nil
	}
	if at.CA, err = webhook.ReadCA(caFile); err != nil {
		return fmt.Errorf("%s: %w", caFlag, err)
	}
	return nil
}

func putFiles(env Env, into string, files []webhook.File) error {
	if into != "" {
		return webhook.WriteFiles(into, files)
	}
	for _, file := range files {
		if _, err := fmt.Fprintf(env.Out, "---\n# %s\n%s", file.Name, file.Text); err != nil {
			return err
		}
	}
	return nil
}
