package budget

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestCgroupLimit(t *testing.T) {
	const v1, v2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		groups string
		files  map[string]string
		want   int64
	}{
		"a v2 container": {"0::/\n", map[string]string{v2 + "memory.max": "1000\n"}, 1000},
		"a v2 parent": {
			"0::/a/b\n", map[string]string{v2 + "a/b/memory.max": "max\n", v2 + "a/memory.max": "1000\n"}, 1000,
		},
		"a v1 container": {
			"5:cpu:/\n4:memory:/kubepods/x\n0::/\n", map[string]string{v1 + "memory.limit_in_bytes": "1000\n"}, 1000,
		},
		"no limit":        {"0::/\n", map[string]string{v2 + "memory.max": "max\n"}, math.MaxInt64},
		"another's limit": {"0::/a\n", map[string]string{v2 + "b/memory.max": "1000\n"}, math.MaxInt64},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for path, content := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := cgroupLimit(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestCgroupCores(t *testing.T) {
	const v1, v2 = "sys/fs/cgroup/cpu/", "sys/fs/cgroup/"
	inV1 := func(quota string) fstest.MapFS {
		return fstest.MapFS{
			"proc/self/cgroup":      {Data: []byte("3:cpu,cpuacct:/kubepods/x\n")},
			v1 + "cpu.cfs_quota_us": {Data: []byte(quota)}, v1 + "cpu.cfs_period_us": {Data: []byte("100000\n")},
		}
	}
	inV2 := func(limit string) fstest.MapFS {
		return fstest.MapFS{"proc/self/cgroup": {Data: []byte("0::/\n")}, v2 + "cpu.max": {Data: []byte(limit)}}
	}
	for i, c := range []struct {
		root fstest.MapFS
		want float64
	}{
		{inV1("150000\n"), 1.5},
		{inV1("-1\n"), math.Inf(1)},
		{inV2("50000 100000\n"), 0.5},
		{inV2("max 100000\n"), math.Inf(1)},
	} {
		if got := cgroupCores(c.root); got != c.want {
			t.Errorf("case %d: got %v, want %v", i, got, c.want)
		}
	}
}
