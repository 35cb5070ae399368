-- The usual release: a brief one, with a record that is in order, and a
-- connected candidate at the head of the line. It hands over as election.lua would,
-- only sooner, and leaves any other case to that with nothing written.
if not ARGV[7] then
  local call, key, state, line, entries = redis.call, KEYS[1], KEYS[2], KEYS[3], KEYS[4]
  local channel, caller, request, expected, token = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
  local info = redis.pcall('INFO', 'replication')
  local rec = call('HMGET', state, 'format', 'server', 'nonce', 'token', 'id', 'state')
  local server = rec[2]
  local first = rec[1] == '1' and rec[3] == caller and rec[4] == expected and rec[6] == 'held' and server and type(info) == 'string' and
    string.find(info, 'role:master', 1, true) and string.find(info, '\nmaster_replid:' .. server .. '\r', 1, true) and
    call('GET', key) == rec[5] and call('PTTL', key) > 0 and call('ZRANGE', line, '0', '0')[1]
  if first then
    local nonce, time = string.sub(first, 17), call('TIME')
    local audience = channel .. ':' .. nonce
    local polled, seq, ttl, link, address, id = string.match(
      call('HGET', entries, nonce) or '', '^%d+\n(%d+)\n%d\n(%d+)\n(%d+)\n([^\n]*)\n([^\n]*)\n([^\n]*)')
    if polled and time[1] * 1e6 + time[2] < polled + ttl * 1e3 and (redis.pcall('PUBSUB', 'NUMSUB', audience)[2] or 0) > 0 then
      local version = caller .. '.' .. request .. '.' .. time[1] .. '.' .. time[2]
      call('ZREM', line, first) -- at maxmemory, the first write must take no memory
      call('HDEL', entries, nonce)
      call('SET', key, id, 'PX', ttl)
      call('HSET', state, 'version', version, 'token', token, 'ttl', ttl, 'seq', seq, 'nonce', nonce, 'link', link, 'address', address, 'id', id)
      local text = '1\nheld\n' .. version .. '\n' .. server .. '\n' .. token .. '\n' .. ttl .. '\n' .. seq .. '\n' ..
        nonce .. '\n' .. link .. '\n' .. address .. '\n' .. id
      redis.pcall('PUBLISH', audience, text)
      return '0\n0\n0\n' .. text
    end
  end
end

