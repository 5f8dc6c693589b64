package keyword

import (
	"slices"
	"strings"
	"testing"
)

func TestTerms(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"nothing", "", ""},
		{"no words", " \t\x00?! — 🙂 ❤\ufe0f", ""},
		{"ASCII", "The cat, THE cats: k8s_v1.2", "the cat the cats k8s v1 2"},
		{"sharp s", "Größe GROSSE GRÖẞE", "grosse grosse grosse"},
		{"accents in either form", "caf\u00e9 cafe\u0301 CAFÉS", "cafe cafe cafes"},
		{"letters that do not decompose", "Łódź Søren Đà Œuvre", "lodz soren da oeuvre"},
		{"Turkish", "İSTANBUL ırmak", "istanbul irmak"},
		{"Greek", "ΟΔΟΣ οδός", "οδοσ οδοσ"},
		{"full width and ligatures", "Ｇｏ１２\u3000ﬁle", "go12 file"},
		{"trade mark", "Acme™", "acme"},
		{"invisible characters", "co\u00adop one\u200btwo", "coop one two"},
		{"invalid UTF-8", "a\xffb\xe2\x82É", "a b e"},
		{"Hebrew and Arabic vowels", "שָׁלוֹם كَتَبَ", "שלום كتب"},
		{"Indic marks", "कल काल कुल பல் பால்", "कल काल कुल பல் பால்"},
		{"mark without a letter", "\u093e a", "a"},
		{"Chinese", "北京人", "北 京 北京 人 京人"},
		{"pairs stop at a break", "北。京 人", "北 京 人"},
		{"mixed scripts", "用Go写", "用 go 写"},
		{"voiced kana", "か が か\u3099 ﾊﾟ", "か が が パ"},
		{"long vowel", "キー", "キ ー キー"},
		{"variation selector", "葛\U000e0100城", "葛 城 葛城"},
		{"Korean in either form", "한국 \u1112\u1161\u11ab", "한 국 한국 한"},
		{"Thai marks", "ป่า ปา", "ป่ า ป่า ป า ปา"},
	} {
		if got := slices.Collect(terms(c.text)); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestQueriesHaveNoSyntax(t *testing.T) {
	for text, want := range map[string]string{
		`"b a" -c d* AND title:a (`: "a and b c d title",
		"北京人 猫 用Go写":                "go 京人 写 北京 猫 用",
		`"" - * :`:                  "",
	} {
		q := ParseQuery(text)
		if !slices.Equal(q.terms, strings.Fields(want)) || q.IsEmpty() != (want == "") {
			t.Errorf("%s: got %q and IsEmpty %v, want %q", text, q.terms, q.IsEmpty(), want)
		}
	}
}

func TestAWordFindsOnlyItsUnspacedText(t *testing.T) {
	x := New()
	for number, text := range []string{"我的猫住在北京", "東京でコーヒーを飲む", "서울에서만나요", "ฉันดื่มน้ำทุกวัน"} {
		x.Put(int64(number), []string{"zh", "ja", "ko", "th"}[number], text)
	}
	for word, want := range map[string]string{
		"猫": "zh", "北京": "zh", "東京": "ja", "ｺｰﾋｰ": "ja", "서울": "ko", "울": "ko", "น้ำ": "th", "ดื่ม": "th",
	} {
		if hits := x.Search(ParseQuery(word), 4); len(hits) != 1 || hits[0].ID != want {
			t.Errorf("%s: got %v, want %s", word, hits, want)
		}
	}
}
