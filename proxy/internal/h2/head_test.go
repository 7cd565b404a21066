package h2

import (
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/drover-lb/drover/proxy/internal/http1"
)

func TestEncodedFieldsDecode(t *testing.T) {
	decoder := hpack.NewDecoder(tableSize, nil)
	names := []string{"X-Other", strings.Repeat("N", 200)}
	for index := byte(15); index <= 61; index++ { // the static table's regular names
		f, err := decoder.DecodeFull([]byte{0x80 | index})
		if err != nil {
			t.Fatal(err)
		}
		if !connectionSpecific(f[0].Name) {
			names = append(names, strings.ToUpper(f[0].Name))
		}
	}
	for _, name := range names {
		for _, size := range []int{0, 1, 126, 127, 128, 254, 255, 20000} {
			value := strings.Repeat("V", size)
			got, err := decoder.DecodeFull(appendField(nil, http1.Field{Name: name, Value: value}))
			if err != nil || len(got) != 1 || got[0].Name != strings.ToLower(name) || got[0].Value != value {
				t.Errorf("%s with %d bytes: got %.60v, %v", name, size, got, err)
			}
		}
	}
}

func TestSmallerTableIsAcknowledgedOnce(t *testing.T) {
	c := dial(t, options(noContent), http2.Setting{ID: http2.SettingHeaderTableSize, Val: 100})
	c.ReadMetaHeaders = nil
	for _, id := range []uint32{1, 3} {
		c.head(id, true, request("GET", "/"))
		block := expect[*http2.HeadersFrame](c).HeaderBlockFragment()
		if update := block[0]&0xe0 == 0x20; update != (id == 1) {
			t.Errorf("stream %d: block %x", id, block)
		}
	}
}
