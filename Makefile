LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: test lint soak fuzz bench

# Every test, with the race detector, against real servers.
test:
	scripts/install-servers redis zookeeper
	go test -race -parallel 8 ./...

# The linter's configuration includes gofmt and the tests.
lint:
	go mod tidy -diff && go vet -tags soak ./... && $(LINT) run ./...
	cd bench && go mod tidy -diff && go vet ./... && $(LINT) run ./...

soak:
	scripts/install-servers redis zookeeper
	go test ./leader -run TestSimulation -seeds 1-100000 -v -timeout 30m
	go test ./leader -run TestMutants -mutants -v -timeout 30m
	go test -tags soak ./internal/soak -parallel 6 -v -timeout 40m

# Each fuzz test in turn, for 20 s.
fuzz:
	grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime 20s || exit; \
	done

bench:
	scripts/install-servers redis zookeeper etcd
	cd bench && go test -run '^$$' -bench . -benchtime 1x -timeout 30m -chart ../docs/performance.svg
	go test -run '^$$' -bench . -benchtime 2s ./leader
	go test -run '^$$' -bench . -benchtime 10s -timeout 30m ./httpmw
	go test -run '^$$' -bench Throughput -benchtime 10000x ./asynqmw
