package keyword

import (
	"math"
	"slices"
	"strings"
	"testing"
)

func TestWords(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"nothing", "", ""},
		{"no words", " \t\x00?! — 🙂 ❤\ufe0f", ""},
		{"ASCII", "The cat, THE cats: k8s_v1.2", "the cat the cats k8s v1 2 1.2 k8s_v1.2"},
		{"identifiers", "(TCK-40417), E5021. V2.4.1", "tck 40417 tck-40417 e5021 5021 v2 4 1 2.4.1"},
		{"an address", "<Jo.Ng+a@x.example>", "jo ng a x example jo.ng+a@x.example"},
		{"an identifier in a URL", "x/TCK-1?a=b", "x tck 1 tck-1 a b"},
		{"a non-breaking hyphen", "TCK\u20111", "tck 1 tck-1"},
		{"joiners that join nothing", "-a- b.. c_", "a b c"},
		{"sharp s", "Größe GROSSE GRÖẞE", "grosse grosse grosse"},
		{"accents in either form", "caf\u00e9 cafe\u0301 CAFÉS", "cafe cafe cafes"},
		{"letters that do not decompose", "Łódź, Søren, Đà, Œuvre", "lodz soren da oeuvre"},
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
		if got := slices.Collect(words(c.text)); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestFullNamesArePairsOfCapitalisedWords(t *testing.T) {
	var got []string
	for p := range fullNames(`Ask "Zoë Ólafsdóttir's" boss, Ann Marie Ng. Ticket TCK-1, New  York, A Bee.`) {
		got = append(got, p.word())
	}
	if want := []string{"zoe olafsdottir", "ann marie", "marie ng"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestQueriesFindTheRightTextFirst(t *testing.T) {
	for _, c := range []struct {
		name, query string
		// The first text must win. The others may match too, unless the case is exclusive.
		texts       []string
		isExclusive bool
	}{
		{"no syntax", `"fox" -owl AND title:x* (`, []string{"owl", "hen"}, true},
		{"stems", "deployed policies", []string{"We deploy by policy", "deplore police"}, true},
		{"stop words", "What is the plan?", []string{"plan", "what is the time"}, true},
		{"only stop words", "to be or not", []string{"not to be", "plan"}, true},
		{"a stop word in capitals", "ask IT", []string{"IT desk", "desk"}, true},
		{"a stop word with an accent", "du thé", []string{"un thé vert", "un café"}, true},
		{"Spanish", "antes", []string{"llegó antes", "ante todo"}, false},
		{"Russian", "книги", []string{"две книги", "книга"}, true},
		{"a surname", "williams", []string{"ask williams", "ask william"}, false},
		{"a full name", "robert williams", []string{"Robert Williams rang today", "Williams, Robert"}, false},
		{"a ticket", "refund in tck-40417", []string{"TCK-40417 is a login fault", "refund INC-40417"}, false},
		{"a ticket's number", "40417", []string{"TCK-40417", "TCK-40418"}, true},
		{"a code", "e5021", []string{"E5021", "E502", "E50210"}, true},
		{"a code's number", "error 401", []string{"Error E401", "Error E403", "Error E4010"}, false},
		{"a ticket with no hyphen", "TCK40417", []string{"TCK-40417", "TCK-40418"}, true},
		{"a ticket in a branch", "TCK-40417", []string{"on fix/TCK-40417-login today", "TCK-7 INC-40417"}, false},
		{"a version of a package", "1.1.2", []string{"pin lodash@1.1.2 today", "1.2.1"}, false},
		{"a version", "2.4.1", []string{"upgrade to v2.4.1 soon", "v2.1.4", "4.2.1", "2.4.10"}, false},
		{"an address", "A.NG@X.EXAMPLE", []string{"mail a.ng@x.example today", "ng.a@x.example"}, false},
		{"Chinese", "北京", []string{"我的猫住在北京", "東京でコーヒーを飲む"}, true},
		{"one Chinese character", "猫", []string{"我的猫住在北京", "東京"}, true},
		{"Japanese", "ｺｰﾋｰ", []string{"東京でコーヒーを飲む", "北京"}, true},
		{"Korean", "서울", []string{"서울에서만나요", "만나요"}, true},
		{"Thai", "น้ำ", []string{"ฉันดื่มน้ำทุกวัน", "ทุกวัน"}, true},
	} {
		x := New()
		for slot, text := range c.texts {
			put(x, slot, text)
		}
		scores := scoresOf(x.ScoreAll(ParseQuery(c.query)))
		for slot := 1; slot < len(c.texts); slot++ {
			if scores[slot] >= scores[0] || (c.isExclusive && scores[slot] > 0) {
				t.Errorf("%s: the scores are %v", c.name, scores)
			}
		}
	}
}

func TestATextWithoutTheQuerysSubjectLosesScore(t *testing.T) {
	x := New()
	texts := []string{
		"the logs show E5054, which was escalated to engineering", "E5065 is a slow export",
		"Ann Lee rang", "Ann Wu rang", "Bo Lee rang", "Stem Cells In Mice", "room 500", "ticket 41",
	}
	texts = slices.Concat(texts, slices.Repeat([]string{"stem cells divide", "E7000 is a timeout"}, 6))
	for slot, text := range texts {
		put(x, slot, text)
	}
	for query, want := range map[string]float64{
		"The logs show e5065. Was it escalated to engineering?": withoutCertain,
		"The logs show E7000. Was it escalated to engineering?": withoutLikely,
		"Did Ann Lee ring?": withoutCertain,
		"did ann lee ring?": withoutCertain,
		"The logs show that Ann escalated it to engineering":        withoutCertain,
		"Ann's logs show that it was escalated to engineering":      withoutCertain,
		"The logs show #41. Was it escalated to engineering?":       withoutCertain,
		"The logs show error 500. Was it escalated to engineering?": withoutCertain,
		"The logs show 500 calls. Was it escalated to engineering?": 1,
		"what are stem cells": 1,
	} {
		scores := x.ScoreAll(ParseQuery(query))
		if got := scores.Of(0).Factor; math.Abs(got-want) > 1e-9 {
			t.Errorf("%q: the factor is %v, want %v", query, got, want)
		}
		scores.Close()
	}
}

func TestAQueryOfPunctuationIsEmpty(t *testing.T) {
	if !ParseQuery(`"" - * : _`).IsEmpty() {
		t.Error("it has terms")
	}
}

func TestAMatchNamesItsWordsWithIdentifiersFirst(t *testing.T) {
	x := New()
	put(x, 0, "Refunds for E5021 go to Acme")
	scores := x.ScoreAll(ParseQuery("Is a refund due to ACME for e5021?"))
	defer scores.Close()
	if got := scores.Words(scores.Of(0).Terms); !slices.Equal(got, []string{"e5021", "acme", "5021", "refund"}) {
		t.Errorf("got %q", got)
	}
}

func TestATextTellsOfChangeByItsWords(t *testing.T) {
	for _, x := range []*Index{New(), NewFor(ParseQuery("alice"))} {
		for slot, text := range []string{"Alice moved", "Correction: 5", "It is now 5", "Make a move", "It is 5"} {
			put(x, slot, text)
		}
		for slot, want := range []bool{true, true, true, false, false, false} {
			if x.TellsOfChange(uint32(slot)) != want {
				t.Errorf("slot %d: want %v", slot, want)
			}
		}
	}
}
