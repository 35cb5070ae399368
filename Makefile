LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
NEWEST_GO := go1.27.3
# The tests mostly wait, so many run at once. Vetting them is left to lint.
TEST := go test -vet=off -parallel 8
BENCH := go test -run '^$$' -timeout 60m -bench

.PHONY: servers test test-newest-go lint cross-build soak fuzz bench

servers:
	scripts/install-servers redis zookeeper postgresql pgbouncer kubernetes haproxy nginx

# Every test, against real servers. With the race detector, compat/kube would compile
# client-go a second time.
test: servers
	$(TEST) -race ./...
	cd compat && $(TEST) -race ./asynq ./http ./released && $(TEST) ./kube

test-newest-go:
	GOTOOLCHAIN=$(NEWEST_GO) $(TEST) -short ./...

# The linter's configuration includes go vet, gofmt and the tests.
lint:
	go vet -tags soak ./...
	for module in . compat bench; do (cd $$module && go mod tidy -diff && $(LINT) run ./...) || exit; done

cross-build:
	GOOS=darwin go build -o /dev/null ./cmd/tenure
	GOOS=windows go build -o /dev/null ./cmd/tenure

soak: servers
	go test ./leader -run TestSimulation -seeds 1-100000 -v -timeout 30m
	go test ./shard -run TestSimulation -seeds 1-2000 -v -timeout 30m
	go test ./leader -run TestMutants -mutants -v -timeout 30m
	go test -tags soak ./internal/soak -parallel 10 -v -timeout 40m
	go test -tags soak ./fence/pgfence ./schedule -run 'Paused|WithoutTheFence|TestSoak' -parallel 4 -v
	go test -tags soak ./leader/kubestore -run AtTheDefaultTTL -v

# Each fuzz test in turn.
fuzz:
	grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime 100000x || exit; \
	done

bench: servers
	scripts/install-servers etcd
	cd bench && $(BENCH) . -benchtime 1x -chart ../docs/performance.svg
	cd compat && $(BENCH) . -benchtime 1x ./kube
	$(BENCH) . -benchtime 2s ./leader ./shard ./httpmw ./fence/... -p 1
	$(BENCH) Throughput -benchtime 5000x ./asynqmw
	$(BENCH) 'Delay|Handover' -benchtime 20x ./asynqmw
	$(BENCH) . -benchtime 1x ./schedule
	$(BENCH) . -benchtime 3x ./cmd/tenure
