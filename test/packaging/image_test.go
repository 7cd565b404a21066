package packaging

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/drover-lb/drover/internal/testkit"
	"github.com/drover-lb/drover/test/internal/rig"
)

// A store is buildah with storage of its own.
type store struct {
	t     *testing.T
	flags []string
}

func (s store) args(args ...string) []string { return slices.Concat(s.flags, args) }

func (s store) do(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(must(s.t, "buildah", s.args(args...)...))
}

// buildImage builds the real Dockerfile, with no network. The builder is a
// skeleton into which this machine's /usr, Go and Go's caches are mounted.
func buildImage(t *testing.T) store {
	root, dir := rig.Root(t), t.TempDir()
	s := store{t, []string{"--root", dir + "/store", "--runroot", dir + "/run", "--storage-driver", "vfs"}}
	builder := s.do("from", "scratch")
	must(t, "sh", "-ec", `cd "$0"; mkdir -p tmp etc/ssl/certs; cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs
		for d in bin lib lib64; do ln -s usr/$d $d; done`, s.do("mount", builder))
	s.do("config", "--env", "PATH=/go/bin:/usr/bin", "--env", "GOMODCACHE=/modules", "--env", "GOCACHE=/cache", "--env", "GOPROXY=off", builder)
	s.do("commit", "--quiet", builder, "localhost/builder")

	long(t, root, nil, "go", "mod", "download")
	paths := strings.Split(must(t, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
	long(t, root, nil, "buildah", s.args("build", "--format", "docker", "--pull-never", "--runtime", rig.Need(t, "runc"), "--network", "none",
		"-v", "/usr:/usr:ro", "-v", paths[0]+":/go:ro", "-v", paths[1]+":/modules:ro", "-v", paths[2]+":/cache",
		"--build-arg", "BUILDER=localhost/builder", "--build-arg", "VERSION=1.2.3", "--tag", "localhost/drover", ".")...)
	return s
}

// composeService is what the test takes from the Compose file.
type composeService struct {
	Command, Volumes []string
	Sysctls          map[string]string
	CapDrop          []string `yaml:"cap_drop"`
}

func readCompose(t *testing.T, variables map[string]string) composeService {
	text, err := os.ReadFile(filepath.Join(rig.Root(t), "deploy/compose.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	filled := os.Expand(string(text), func(reference string) string {
		name, _, _ := strings.Cut(reference, ":")
		return variables[name]
	})
	var file struct{ Services map[string]composeService }
	if err := yaml.Unmarshal([]byte(filled), &file); err != nil {
		t.Fatal(err)
	}
	return file.Services["drover"]
}

func TestImage(t *testing.T) {
	rig.NeedRoot(t)
	s := buildImage(t)
	var image struct {
		Docker struct {
			Config struct {
				User        string
				Entrypoint  []string
				Volumes     map[string]struct{}
				Healthcheck struct{ Test []string }
			}
		}
	}
	if err := json.Unmarshal([]byte(s.do("inspect", "--type", "image", "localhost/drover")), &image); err != nil {
		t.Fatal(err)
	}
	config := image.Docker.Config
	if _, ok := config.Volumes["/var/lib/drover"]; !ok || config.User != "65532:65532" || !slices.Contains(config.Healthcheck.Test, "CMD") {
		t.Fatalf("want a state volume, a user that is not root and a health check with no shell: %+v", config)
	}
	container := s.do("from", "--pull-never", "localhost/drover")
	files := s.do("mount", container)
	if got := must(t, "sh", "-ec", `cd "$0"; find . -type f | sort`, files); got != "./etc/ssl/certs/ca-certificates.crt\n./usr/bin/drover\n./usr/share/doc/drover/copyright\n" {
		t.Errorf("the image holds:\n%s", got)
	}

	host := rig.Netns(t)
	ca := testkit.NewCA(t)
	rancher := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "pong") }))
	rancher.Listener.Close()
	rancher.Listener = host.Listen(0)
	rancher.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "rancher.test").TLS}}
	rancher.StartTLS()
	defer rancher.Close()

	// What an engine does with the Compose file: its sysctls, a volume copied from the image, its command.
	service := readCompose(t, map[string]string{"RANCHER_HOST": "rancher.test", "RANCHER_NODES": rancher.Listener.Addr().String()})
	for name, value := range service.Sysctls {
		host.Must("sysctl", name+"="+value)
	}
	_, target, _ := strings.Cut(service.Volumes[0], ":")
	volume := filepath.Join(t.TempDir(), "volume")
	must(t, "cp", "-a", files+target, volume)
	run := s.args("run", "--runtime", rig.Need(t, "runc"), "--network", "/run/netns/"+host.Name,
		"--cap-drop", strings.Join(service.CapDrop, ","), "-v", volume+":"+target, container, "--")
	healthy := func() bool {
		return rig.Run(t, "buildah", slices.Concat(run, config.Healthcheck.Test[1:])...).Code == 0
	}
	if healthy() {
		t.Fatal("the health check passes with nothing running")
	}
	drover := rig.Start(t, "buildah", slices.Concat(run, config.Entrypoint, service.Command)...)
	// buildah answers a signal by killing its container, so this goes to the one process in the test's network.
	stop := func(signal syscall.Signal) {
		for _, field := range strings.Fields(must(t, "ip", "netns", "pids", host.Name)) {
			if pid, err := strconv.Atoi(field); err == nil && pid != os.Getpid() {
				_ = syscall.Kill(pid, signal) // fails only if it has just ended
			}
		}
	}
	t.Cleanup(func() { stop(syscall.SIGKILL) })
	drover.Until("the health check to pass", healthy)

	client := clientVia(host.IP, string(ca.PEM))
	contains(t, "Rancher's reply", get(client, "https://rancher.test/ping"), "200 pong")
	contains(t, "a scrape from outside", get(client, "http://lb.test:9180/metrics"), `version="1.2.3"`, "drover_node_up{")
	contains(t, "the status from outside", get(client, "http://lb.test:9180/api/status"), "403 ")
	if result := rig.Run(t, "buildah", slices.Concat(run, config.Entrypoint, []string{"upgrade"})...); result.Code != 1 {
		t.Errorf("an upgrade would end the container, and must be refused: %v", result)
	}

	stop(syscall.SIGTERM)
	if code := drover.Wait(); code != 0 {
		t.Errorf("the container stopped with status %d", code)
	}
}
