package clients

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/drover-lb/drover/test/internal/rig"
)

// cert-manager answers on port 80 of the nodes, whichever port the route leads to. A namespace has that port free.
func TestNodesChallengeReachesItsPort80(t *testing.T) {
	host := rig.Netns(t)
	solver := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, r.RequestURI)
	})}
	plain, secure := host.Listen(80), host.Listen(8443) // the second only has to pass its check
	go func() { _ = solver.Serve(plain) }()             // until Close
	defer solver.Close()

	const challenge = "app.test/.well-known/acme-challenge/token"
	for _, scheme := range []string{"tcp", "https", "h2"} {
		t.Run(scheme, func(t *testing.T) {
			s := newSite(t)
			s.start(t, scheme, secure.Addr().String(), "proxy_protocol: v2", "allow: 127.0.0.2")
			if got := s.curl(t, "http://"+challenge); got.Stdout != challenge {
				t.Error(got)
			}
		})
	}
}
