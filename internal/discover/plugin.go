package discover

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"time"
)

const (
	pluginTimeout   = 30 * time.Second
	maxPluginOutput = 1 << 20
	// renewEarly leaves time for a slow list, and for clocks that differ.
	renewEarly = time.Minute
)

// An execConfig is a kubeconfig's credential plugin, such as "aws eks get-token".
type execConfig struct {
	APIVersion         string                         `yaml:"apiVersion"`
	Command            string                         `yaml:"command"`
	Args               []string                       `yaml:"args"`
	Env                []struct{ Name, Value string } `yaml:"env"`
	InstallHint        string                         `yaml:"installHint"`
	ProvideClusterInfo bool                           `yaml:"provideClusterInfo"`
	InteractiveMode    string                         `yaml:"interactiveMode"`
}

// A plugin runs credential plugins, and keeps the last one's answer until it expires or is refused.
type plugin struct {
	inTerminal bool

	ran     *execConfig // nil if nothing is kept
	kept    credentials
	expires time.Time // zero if never
}

func (p *plugin) forget() { p.ran = nil }

func (p *plugin) credentials(ctx context.Context, a *access) (credentials, error) {
	e := a.user.Exec
	if reflect.DeepEqual(p.ran, e) && (p.expires.IsZero() || time.Until(p.expires) > renewEarly) {
		return p.kept, nil
	}
	output, err := p.run(ctx, a)
	if err != nil {
		return credentials{}, err
	}
	var answer struct {
		Status struct {
			Token, ClientCertificateData, ClientKeyData string
			ExpirationTimestamp                         time.Time
		}
	}
	var creds credentials
	status := &answer.Status
	err = json.Unmarshal(output, &answer)
	if err == nil && status.ClientCertificateData != "" {
		creds.certificate = new(tls.Certificate)
		*creds.certificate, err = tls.X509KeyPair([]byte(status.ClientCertificateData), []byte(status.ClientKeyData))
	}
	if status.Token != "" {
		creds.authorization = "Bearer " + status.Token
	}
	if err != nil || creds == (credentials{}) {
		// The output stays out of the error: it may be a bare token.
		return credentials{}, failure(nil, "it must print an ExecCredential in JSON, and nothing else",
			"%s: the plugin %q printed no token and no certificate", a.origin, e.Command)
	}
	p.ran, p.kept, p.expires = e, creds, status.ExpirationTimestamp
	return creds, nil
}

func (p *plugin) run(ctx context.Context, a *access) ([]byte, error) {
	e := a.user.Exec
	if e.InteractiveMode == "Always" {
		return nil, failure(nil, "use a service account's token", "%s: the plugin %q needs a terminal", a.origin, e.Command)
	}
	info, err := execInfo(a)
	if err != nil {
		return nil, err
	}
	command := e.Command
	if strings.Contains(command, "/") {
		command = a.path(command)
	}
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command, e.Args...)
	cmd.Env = os.Environ()
	for _, v := range e.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	cmd.Env = append(cmd.Env, "KUBERNETES_EXEC_INFO="+string(info))
	var stdout, stderr capped
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if !p.inTerminal { // where Ctrl-C must reach it
		// It is often a script. One that hangs is run again and again, and what it has started must not pile up.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	}
	cmd.WaitDelay = time.Second // a child that it leaves behind may hold the pipes
	err = cmd.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return stdout, nil
	case cmd.Process == nil && ctx.Err() == nil:
		return nil, failure(err, cmp.Or(quotable(e.InstallHint), "install it in drover's PATH, or give its full path in the kubeconfig"),
			"%s: cannot run the plugin: %s", a.origin, quotable(err.Error()))
	case ctx.Err() != nil:
		err = fmt.Errorf("no answer in %s", pluginTimeout)
	case p.inTerminal && len(stderr) > 0:
		return nil, failure(err, "give the plugin what it asks for, in drover's environment or the kubeconfig's env",
			"%s: the plugin %q failed: %v: %s", a.origin, e.Command, err, quotable(string(stderr)))
	}
	return nil, failure(err, `run "drover nodes" as drover's user, which shows what the plugin says`, "%s: the plugin %q failed: %v", a.origin, e.Command, err)
}

// execInfo is the request, from which a plugin learns the version to answer in.
func execInfo(a *access) ([]byte, error) {
	type cluster struct {
		Server     string `json:"server"`
		ServerName string `json:"tls-server-name,omitempty"`
		Insecure   bool   `json:"insecure-skip-tls-verify,omitempty"`
		CA         []byte `json:"certificate-authority-data,omitempty"`
		Proxy      string `json:"proxy-url,omitempty"`
	}
	var info struct {
		Kind       string `json:"kind"`
		APIVersion string `json:"apiVersion"`
		Spec       struct {
			Interactive bool     `json:"interactive"`
			Cluster     *cluster `json:"cluster,omitempty"`
		} `json:"spec"`
	}
	info.Kind, info.APIVersion = "ExecCredential", a.user.Exec.APIVersion
	if c := a.cluster; a.user.Exec.ProvideClusterInfo {
		info.Spec.Cluster = &cluster{c.Server, c.ServerName, c.Insecure, a.ca, c.Proxy}
	}
	return json.Marshal(info)
}

// capped keeps the start of a plugin's output, and refuses the rest.
type capped []byte

func (c *capped) Write(p []byte) (int, error) {
	if len(*c)+len(p) > maxPluginOutput {
		return 0, errors.New("it printed more than 1 MiB")
	}
	*c = append(*c, p...)
	return len(p), nil
}
