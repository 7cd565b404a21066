package order

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"github.com/mholt/acmez/v3/acme"
)

const maxText = 600 // characters; a CA's error may be a whole web page

// A Failure is why an order failed, for an operator to read.
type Failure struct {
	Cause, Fix string
	// Counted says that the CA took part, so its rate limits may count the attempt.
	Counted bool

	limited bool     // by the CA's rate limit
	reason  *Failure // of a limited one: the last failure of another kind, or nil
}

// Follow notes the failure before f. A few failed validations reach
// a rate limit, whose refusal says nothing of what there is to mend.
func (f *Failure) Follow(previous error) {
	if p, ok := errors.AsType[*Failure](previous); ok && f.limited && p.Counted {
		if f.reason = p; p.limited {
			f.reason = p.reason
		}
	}
}

func (f *Failure) Error() string {
	if f.reason != nil {
		return f.Cause + "; before that, " + f.reason.Error()
	}
	if f.Fix == "" {
		return f.Cause
	}
	return f.Cause + "\n  fix: " + f.Fix
}

func (ca CA) explain(name string, registered bool, err error) *Failure {
	f := Failure{Counted: registered}
	// The libraries put their steps before a cause, and the order's URL after it.
	text, _, _ := strings.Cut(err.Error(), " (order=")
	for _, step := range []string{"presenting for challenge: ", "presenting with embedded solver: ", "to be ready: ", "account pre-registration callback: "} {
		if _, rest, ok := strings.Cut(text, step); ok {
			text = rest
		}
	}
	f.Cause, f.Fix, _ = strings.Cut(text, "\n  fix: ")

	if problem, ok := errors.AsType[acme.Problem](err); ok {
		kind := strings.TrimPrefix(problem.Type, acme.ProblemTypeNamespace)
		f.Cause = fmt.Sprintf("the CA refused (%s): %s", kind, problem.Detail)
		f.Fix, f.Counted = ca.remedy(name, registered, problem), true
		f.limited = problem.Type == acme.ProblemTypeRateLimited
	} else if request, ok := errors.AsType[*url.Error](err); ok && f.Fix == "" {
		f.Cause = fmt.Sprintf("cannot reach %s: %v", request.URL, request.Err)
		f.Fix = "check that address, and outbound.proxy if this machine needs a proxy"
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			f.Fix = "put the root of that server's certificate in outbound.ca"
		}
	} else if f.Fix == "" && !f.Counted {
		f.Fix = "check that acme.directory is the URL of an ACME directory"
	} else if f.Fix == "" && ca.ACME.DNS != nil {
		f.Fix = "check the provider under acme.dns, and set acme.dns.resolvers to servers that see the zone as the CA does"
	}
	f.Cause, f.Fix = oneLine(f.Cause), oneLine(f.Fix)
	return &f
}

// oneLine makes text fit for a log or a terminal. Any of it may be the CA's, or from a page that the CA quotes.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.*s", maxText, strings.Join(words, " "))
}

func (ca CA) remedy(name string, registered bool, problem acme.Problem) string {
	_, validating := problem.Resource.(acme.Authorization)
	switch {
	case problem.Type == acme.ProblemTypeRateLimited:
		return "wait: drover keeps trying"
	case problem.Type == acme.ProblemTypeCAA:
		return "allow this CA in the CAA records of " + name
	case problem.Type == acme.ProblemTypeRejectedIdentifier, registered && !validating && problem.Type == acme.ProblemTypeMalformed:
		return `use a name that this CA issues for, or "tls: internal"`
	case !registered:
		return "check acme.email, and set acme.eab as the CA gave it if the CA needs that"
	case validating && ca.ACME.DNS != nil:
		return "set acme.dns.resolvers to servers that see the zone as the CA does, or raise acme.dns.propagation_delay"
	case validating:
		return fmt.Sprintf("make %s lead to drover, and let the CA reach port 80 or 443; where it cannot, use acme.dns", name)
	}
	return ""
}
