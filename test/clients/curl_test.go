package clients

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-lb/drover/test/internal/rig"
)

// curl runs it with every connection sent to drover, whatever the URL says.
func (s *site) curl(t *testing.T, args ...string) rig.Result {
	t.Helper()
	_, port, _ := net.SplitHostPort(s.Addr("https"))
	return rig.Run(t, "curl", append([]string{
		"--disable", "--silent", "--show-error", "--noproxy", "*", "--cacert", s.ca.File,
		"--connect-to", ":80:" + s.Addr("http"), "--connect-to", "::127.0.0.1:" + port,
	}, args...)...)
}

func TestCurl(t *testing.T) {
	data := noise(3 << 20)
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	file := filepath.Join(t.TempDir(), "upload")
	must(t, os.WriteFile(file, data, 0o600))

	s := serve(t, "http", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/sum":
			hash := sha256.New()
			if _, err := io.Copy(hash, r.Body); err == nil {
				fmt.Fprintf(w, "%x", hash.Sum(nil))
			}
		case "/file":
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
		case "/refuse":
			http.Error(w, "too big", http.StatusRequestEntityTooLarge)
		case "/zipped":
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			fmt.Fprint(zipped, "unzipped")
			zipped.Close()
		case "/broken":
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", r.Header.Get("X-Forwarded-Proto"), " ")
		}
	})

	const url = "https://app.test"
	for _, version := range []string{"1.1", "2"} {
		for name, c := range map[string]struct {
			args []string
			want string
		}{
			"version":       {[]string{"-w", "%{http_version}", url}, "GET / https " + version},
			"odd path":      {[]string{"--path-as-is", url + "//a%2Fb/../c?d;e"}, "GET //a%2Fb/../c?d;e https "},
			"redirect":      {[]string{"-L", "-d", "x", "http://app.test/form?a"}, "POST /form?a https "},
			"keep-alive":    {[]string{"-w", "%{num_connects} ", url + "/1", url + "/2"}, "GET /1 https 1 GET /2 https 0 "},
			"upload":        {[]string{"-T", file, "-H", "Expect: 100-continue", "--expect100-timeout", "600", url + "/sum"}, sum},
			"chunks":        {[]string{"--data-binary", "@" + file, "-H", "Transfer-Encoding: chunked", url + "/sum"}, sum},
			"early refusal": {[]string{"-T", file, "-H", "Expect: 100-continue", "--expect100-timeout", "600", "-w", "%{http_code}", url + "/refuse"}, "too big\n413"},
			"download":      {[]string{url + "/file"}, string(data)},
			"range":         {[]string{"-r", "100-199", url + "/file"}, string(data[100:200])},
			"HEAD":          {[]string{"-I", "-o", os.DevNull, "-w", "%{http_code} %{size_download}", url + "/file"}, "200 0"},
			"compressed":    {[]string{"--compressed", url + "/zipped"}, "unzipped"},
			"parallel":      {[]string{"-Z", "--no-progress-meter", url + "/zipped?[1-40]", "--compressed"}, strings.Repeat("unzipped", 40)},
		} {
			t.Run(name+" over "+version, func(t *testing.T) {
				if got := s.curl(t, append(c.args, "--http"+version)...); got.Code != 0 || got.Stdout != c.want {
					t.Errorf("exit status %d, %q and %.200q; want %.200q", got.Code, got.Stderr, got.Stdout, c.want)
				}
			})
		}
		t.Run("broken reply over "+version, func(t *testing.T) {
			// 18 is a partial file, 56 a failed receive, and 92 a stream error.
			if got := s.curl(t, "--http"+version, url+"/broken"); got.Code != 18 && got.Code != 56 && got.Code != 92 {
				t.Errorf("curl did not notice: %v", got)
			}
		})
	}
}
