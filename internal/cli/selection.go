package cli

import (
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/crewlayout"
)

// selection is the records that match all of some flags. Every command that reads or deletes records
// has the same flags, so list shows what forget would delete.
type selection struct {
	filters         []crewlayout.Filter
	ids, categories []string
	scope           crewlayout.Scope
	hasScope        bool
	// user is nil without --user. The empty string is a name too.
	user *string
	// isNarrow is false while the flags could well match all that a crew has.
	isNarrow bool
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.Func("kind", "Only records of this `kind`: memory, knowledge or document", s.addKind)
	flags.Func("scope", "Only memories in or below this `path`", nonEmpty(s.setScope))
	flags.Func("older-than", "Only memories made before this `age` or date, such as 30d, 12h or 2026-03-01",
		s.addCutoff)
	flags.Func("collection", "Only records in the collection of this `name`; \"\" is for those in none",
		s.addCollection)
	flags.Func("source", "Only memories from the source of this `name`", nonEmpty(s.addSource))
	flags.Func("category", "Only memories with the category of this `name`; repeat it for any of several",
		nonEmpty(s.addCategory))
	flags.Func("user", "Only what belongs to the end user of this `name`", s.setUser)
	flags.Func("id", "Only the record with this `id`; repeat it for several", nonEmpty(s.addID))
}

func (s *selection) addKind(value string) error {
	kind := crewlayout.Kind(value)
	if kind != crewlayout.Memory && kind != crewlayout.Knowledge && kind != crewlayout.Document {
		return errors.New("the kinds are memory, knowledge and document")
	}
	s.filters = append(s.filters, crewlayout.OfKind(kind))
	return nil
}

func (s *selection) setScope(path string) error {
	// The same scope is let through, because completing a command line parses its flags twice.
	if s.hasScope && !slices.Equal(s.scope, crewlayout.ParseScope(path)) {
		return errors.New("only one scope can be given")
	}
	s.hasScope = true
	s.scope = crewlayout.ParseScope(path)
	s.filters = append(s.filters, memoriesWhere(crewlayout.InScope(s.scope)))
	s.isNarrow = s.isNarrow || !s.scope.IsRoot()
	return nil
}

func (s *selection) setUser(name string) error {
	if s.user != nil && *s.user != name {
		return errors.New("only one user can be given")
	}
	s.user = &name
	s.isNarrow = true
	return nil
}

func (s *selection) addCutoff(value string) error {
	cutoff, err := commands.ParsePastTime(value)
	if err != nil {
		return err
	}
	s.filters = append(s.filters, memoriesWhere(crewlayout.CreatedBefore(cutoff)))
	s.isNarrow = true
	return nil
}

func (s *selection) addCollection(name string) error {
	s.filters = append(s.filters, crewlayout.InCollection(name))
	s.isNarrow = s.isNarrow || name != ""
	return nil
}

func (s *selection) addSource(name string) error {
	s.filters = append(s.filters, memoriesWhere(crewlayout.FromSource(name)))
	s.isNarrow = true
	return nil
}

func (s *selection) addCategory(name string) error {
	s.categories = append(s.categories, name)
	s.isNarrow = true
	return nil
}

func (s *selection) addID(id string) error {
	s.ids = append(s.ids, id)
	s.isNarrow = true
	return nil
}

func (s *selection) isEverything() bool { return s.user == nil && !s.hasFlagsBesidesUser() }

func (s *selection) hasFlagsBesidesUser() bool {
	return len(s.filters)+len(s.ids)+len(s.categories) > 0
}

// encode returns the selection as the engine takes it, narrowed by any more filters.
func (s *selection) encode(more ...crewlayout.Filter) (wire.Selection, error) {
	filters := slices.Concat(s.filters, more)
	if s.user != nil {
		filters = append(filters, crewlayout.OfUser(*s.user))
	}
	if len(s.categories) > 0 {
		filters = append(filters, memoriesWhere(crewlayout.WithAnyCategory(s.categories)))
	}
	if len(filters) == 0 {
		return wire.Selection{DocumentIDs: s.ids}, nil
	}
	encoded, err := json.Marshal(crewlayout.AllOf(filters...))
	return wire.Selection{Filter: encoded, DocumentIDs: s.ids}, err
}

func memoriesWhere(filter crewlayout.Filter) crewlayout.Filter {
	return crewlayout.AllOf(crewlayout.OfKind(crewlayout.Memory), filter)
}
