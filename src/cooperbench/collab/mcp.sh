# Run an MCP server: `bash mcp.sh MARK COMMAND...`. When its input closes, as it does however the
# harness ends, or when the server ends, all that it started is killed.
mark=$1
shift
end() {
    local file
    # A process that has left this group still has the mark among its variables.
    for file in $(grep -lszx "COOPERBENCH_SERVER=$mark" /proc/[0-9]*/environ); do
        kill -KILL "${file//[^0-9]/}"
    done 2>/dev/null
    kill -KILL 0
}
{
    cat
    exec >&-
    sleep 1
    end
} | {
    COOPERBENCH_SERVER=$mark "$@"
    end
}
