package mainjob

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-lb/drover/internal/testkit"
	"github.com/drover-lb/drover/test/internal/rig"
	"github.com/drover-lb/drover/test/internal/standin"
)

const nobody = 65534

func listenOn(address string) string {
	return fmt.Sprintf("pools: {p: {nodes: ['127.0.0.1:1']}}\nroutes: [{listen: %q, to: 'tcp://p'}]\n", address)
}

func wantRefusal(t *testing.T, result rig.Result, texts ...string) {
	t.Helper()
	for _, text := range append(texts, "\n  fix: ") {
		if result.Code != 1 || !strings.Contains(result.Stderr, text) {
			t.Errorf("want exit status 1 and %q, got %v", text, result)
		}
	}
}

func TestATakenPortIsExplained(t *testing.T) {
	taken := standin.Listen(t, "127.0.0.1:0").Addr().String()
	wantRefusal(t, rig.Prepare(t, listenOn(taken)).Run("run"), taken, "is taken")
	wantRefusal(t, rig.Prepare(t, listenOn("127.0.0.1:0")).Run("run", "--admin", taken), taken, "admin")
}

// asNobody runs drover with no privileges and no home, in a namespace that reaches nothing.
func asNobody(t *testing.T, ns *rig.Namespace, dir string, args ...string) rig.Result {
	if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chown(dir, nobody, nobody)); err != nil {
		t.Fatal(err)
	}
	user := fmt.Sprint(nobody)
	cmd := exec.Command(rig.Need(t, "ip"), append([]string{"netns", "exec", ns.Name,
		rig.Need(t, "setpriv"), "--reuid", user, "--regid", user, "--clear-groups", rig.Binary(t)}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir}
	return rig.RunCommand(t, cmd)
}

func TestAPrivilegedPortIsExplained(t *testing.T) {
	ns, dir := rig.Netns(t), t.TempDir()
	wantRefusal(t, asNobody(t, ns, dir, "run", "--host", site, "--nodes", "127.0.0.1:1", "--state-dir", "state"), "privileged", "setcap", "drover init")
}

func TestTheDemoNeedsNoRootAndNoNetwork(t *testing.T) {
	if result := asNobody(t, rig.Netns(t), t.TempDir(), "demo", "--once"); result.Code != 0 || !strings.Contains(result.Stdout, "and 0 failed") {
		t.Error(result)
	}
}

// drover runs in a namespace, where it can have ports 80 and 443.
func TestOneRancherWithNoFile(t *testing.T) {
	ns, ca, state := rig.Netns(t), testkit.NewCA(t), t.TempDir()
	var nodes []string
	for _, name := range []string{"live", "failing"} {
		node, ln := standin.NewNode(t, name), standin.Listen(t, ns.HostIP.String()+":0")
		node.Failing.Store(name == "failing")
		node.ServeTLS(ln, ca.Issue(t, site).TLS)
		nodes = append(nodes, ln.Addr().String())
	}
	t.Setenv("DROVER_ADMIN", ":9181")
	d := ns.Start(rig.Binary(t), "run", "--host", site, "--nodes", strings.Join(nodes, ","), "--state-dir", state)
	succeeds := func(args ...string) bool {
		return rig.Run(t, rig.Binary(t), append(args, "--state-dir", state)...).Code == 0
	}
	d.Until("it to be ready", func() bool { return succeeds("status", "--ready") })
	if !succeeds("reload") {
		t.Error("it cannot reload")
	}

	client := standin.FreshClient(t, ns.IP.String()+":443", ca.Pool())
	for range 4 {
		wantNode(t, client, "https://"+site, "live")
	}
	resp, err := standin.FreshClient(t, ns.IP.String()+":9181", nil).Get("http://drover.test/metrics")
	if err != nil || resp.StatusCode != 200 {
		t.Fatalf("metrics from outside: %+v, %v", resp, err)
	}
	resp.Body.Close()
	if d.Signal(syscall.SIGTERM); d.Wait() != 0 {
		t.Error("it did not stop with status 0")
	}
}
