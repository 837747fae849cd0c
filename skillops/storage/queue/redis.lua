-- The queue's operations, each atomic. ARGV is the keys' prefix, the operation and its arguments.
--
-- stream            one entry for each batch that is not parked, in order; its consumer group tracks who took each
-- batch:ID          project, spans, bytes, accepted_us, attempts, entry (its stream id), holder (a consumer), reason
-- payload:ID        kept outside the stream, since erasing a user rewrites it
-- waiting:PROJECT, parked:PROJECT   sorted sets of batch ids
-- spans, bytes      the size of the waiting batches: spans as a hash by project, bytes as one total
-- held              bytes of all batches, parked ones included; `last` is the latest batch id
-- lease:CONSUMER    exists while that consumer lives

local prefix, GROUP = ARGV[1], 'drain' -- the name of the stream's consumer group
local stream, operations = prefix .. 'stream', {}

local function fields(id, ...)
    return unpack(redis.call('HMGET', prefix .. 'batch:' .. id, ...))
end

local function set(id, ...)
    redis.call('HSET', prefix .. 'batch:' .. id, ...)
end

local function enqueue(id)
    local project, spans, bytes = fields(id, 'project', 'spans', 'bytes')
    if redis.call('EXISTS', stream) == 0 then
        redis.call('XGROUP', 'CREATE', stream, GROUP, 0, 'MKSTREAM')
    end
    set(id, 'entry', redis.call('XADD', stream, '*', 'batch', id), 'attempts', 0)
    redis.call('ZADD', prefix .. 'waiting:' .. project, id, id)
    redis.call('HINCRBY', prefix .. 'spans', project, spans)
    redis.call('INCRBY', prefix .. 'bytes', bytes)
end

-- Returns the batch's project, or nil if it was not waiting: two consumers may acknowledge the same batch.
local function dequeue(id)
    local project, spans, bytes, entry = fields(id, 'project', 'spans', 'bytes', 'entry')
    if not entry then return end
    redis.call('XACK', stream, GROUP, entry)
    redis.call('XDEL', stream, entry)
    redis.call('HDEL', prefix .. 'batch:' .. id, 'entry', 'holder')
    redis.call('ZREM', prefix .. 'waiting:' .. project, id)
    redis.call('HINCRBY', prefix .. 'spans', project, 0 - spans)
    redis.call('DECRBY', prefix .. 'bytes', bytes)
    return project
end

local function remove(id)
    local project = dequeue(id) or fields(id, 'project')
    if not project then return end
    redis.call('DECRBY', prefix .. 'held', (fields(id, 'bytes')))
    redis.call('ZREM', prefix .. 'parked:' .. project, id)
    redis.call('DEL', prefix .. 'batch:' .. id, prefix .. 'payload:' .. id)
end

-- Only waiting batches count against max_bytes. To bound memory, all batches together get twice that.
function operations.has_room(max_bytes)
    local waiting_bytes, all_bytes = unpack(redis.call('MGET', prefix .. 'bytes', prefix .. 'held'))
    return tonumber(waiting_bytes or 0) < tonumber(max_bytes) and tonumber(all_bytes or 0) < 2 * max_bytes
end

function operations.put(max_bytes, project, accepted_us, ...)
    if not operations.has_room(max_bytes) then return 0 end
    local batch_args = {...} -- payload, span count, payload, span count...
    for at = 1, #batch_args, 2 do
        local id, payload = string.format('%d', redis.call('INCR', prefix .. 'last')), batch_args[at]
        redis.call('SET', prefix .. 'payload:' .. id, payload)
        set(id, 'project', project, 'spans', batch_args[at + 1], 'bytes', #payload, 'accepted_us', accepted_us)
        redis.call('INCRBY', prefix .. 'held', #payload)
        enqueue(id)
    end
    return 1
end

-- Returns {stream id, batch id} for each batch held by a consumer whose lease has ended, oldest first.
local function abandoned(limit)
    local entries = {}
    for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', stream, GROUP)) do
        local name = consumer[2]
        if redis.call('EXISTS', prefix .. 'lease:' .. name) == 0 then
            local pending = redis.call('XPENDING', stream, GROUP, '-', '+', limit, name)
            if #pending == 0 then redis.call('XGROUP', 'DELCONSUMER', stream, GROUP, name) end
            for _, entry in ipairs(pending) do
                local id = redis.call('XRANGE', stream, entry[1], entry[1])[1][2][2]
                table.insert(entries, {entry[1], id})
            end
        end
    end
    table.sort(entries, function(a, b) return tonumber(a[2]) < tonumber(b[2]) end)
    return entries
end

-- The last arguments are the most batches to take if one of them has had 0, 1, 2... attempts.
function operations.take(consumer, lease_ms, max_spans, max_bytes, ...)
    if redis.call('EXISTS', stream) == 0 then return {} end
    local limits = {...}
    local limit = tonumber(limits[1])
    local orphans, taken = abandoned(limit), {}
    while #taken < limit do
        local entry, id = unpack(orphans[#taken + 1] or {})
        if not entry then
            local reply = redis.call('XREADGROUP', 'GROUP', GROUP, consumer, 'COUNT', 1, 'STREAMS', stream, '>')
            if not reply then break end
            id = reply[1][2][1][2][2]
        end
        local project, spans, bytes, attempts = fields(id, 'project', 'spans', 'bytes', 'attempts')
        limit = math.min(limit, limits[math.min(attempts + 1, #limits)])
        if #taken >= limit then break end
        if entry then redis.call('XCLAIM', stream, GROUP, consumer, 0, entry, 'JUSTID') end
        -- Count the attempt before the work, so that it counts even if the batch kills the worker.
        set(id, 'attempts', attempts + 1, 'holder', consumer)
        table.insert(taken, {tonumber(id), tonumber(project), attempts + 1, tonumber(spans)})
        max_spans, max_bytes = max_spans - spans, max_bytes - bytes
        if max_spans <= 0 or max_bytes <= 0 then break end
    end
    if #taken > 0 then redis.call('SET', prefix .. 'lease:' .. consumer, 1, 'PX', lease_ms) end
    return taken
end

function operations.ack(...)
    for _, id in ipairs({...}) do remove(id) end
end

function operations.nack(consumer, ...)
    for _, id in ipairs({...}) do
        local holder, attempts = fields(id, 'holder', 'attempts')
        if holder == consumer then set(id, 'attempts', attempts - 1) end
    end
end

function operations.park(id, reason)
    local project = dequeue(id)
    if not project then return end
    set(id, 'reason', reason)
    redis.call('ZADD', prefix .. 'parked:' .. project, id, id)
end

function operations.replay(project, first_id, last_id)
    local ids = redis.call('ZRANGEBYSCORE', prefix .. 'parked:' .. project, first_id, last_id)
    for _, id in ipairs(ids) do
        redis.call('ZREM', prefix .. 'parked:' .. project, id)
        enqueue(id)
    end
    return #ids
end

-- The batch's `bytes` stays as it was, since the totals include the old size.
function operations.replace(id, payload, new_spans, reason)
    local project, spans, entry = fields(id, 'project', 'spans', 'entry')
    if not project then return 0 end
    if entry then redis.call('HINCRBY', prefix .. 'spans', project, new_spans - spans) end
    set(id, 'spans', new_spans, 'reason', reason)
    redis.call('SET', prefix .. 'payload:' .. id, payload)
    if new_spans == '0' then remove(id) end
    return 1
end

function operations.backlog(project)
    local oldest = redis.call('ZRANGE', prefix .. 'waiting:' .. project, 0, 0)[1]
    return {
        redis.call('HGET', prefix .. 'spans', project) or 0,
        redis.call('ZCARD', prefix .. 'parked:' .. project),
        oldest and fields(oldest, 'accepted_us') or false,
    }
end

function operations.parked(project)
    local rows = {}
    for _, id in ipairs(redis.call('ZRANGE', prefix .. 'parked:' .. project, 0, -1)) do
        table.insert(rows, {id, fields(id, 'spans', 'accepted_us', 'reason')})
    end
    return rows
end

return operations[ARGV[2]](unpack(ARGV, 3))
