-- The script for wrk.py. It ends only once every request has been answered, so that none is served but not counted.
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int clock, long *time);")

local templates, clock = {}, ffi.new("long[2]")
local admitted, sent, answered, resting = 0, 0, 0, 0
local marker, connections, first, count, deadline

local function now()
  ffi.C.clock_gettime(1, clock)
  return tonumber(clock[0]) + tonumber(clock[1]) / 1e9
end

local function finish(status, message)
  print("\n" .. message)
  os.exit(status)
end

function init(args)
  marker, connections, first, count = args[2], tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
  for line in io.lines(args[1]) do
    local pieces = {}
    for piece in (line .. marker):gmatch("(.-)" .. marker) do pieces[#pieces + 1] = piece end
    templates[#templates + 1] = pieces
  end
  deadline = now() + tonumber(args[6])
end

-- Called before each request.
function delay()
  if admitted < count and now() < deadline then
    admitted = admitted + 1
    return 0
  end
  resting = resting + 1
  if resting < connections then return 1e8 end
  if answered < admitted then finish(1, (admitted - answered) .. " requests got no answer") end
  finish(0, answered)
end

function request()
  local serial = first + sent
  sent = math.min(sent + 1, admitted) -- wrk asks for one request that it only inspects
  local body = table.concat(templates[serial % #templates + 1], ("%0" .. #marker .. ".0f"):format(serial))
  return wrk.format("POST", nil, nil, body)
end

function response(status, _, body)
  if status ~= 200 then finish(1, status .. " " .. body) end
  answered = answered + 1
end

function done()
  finish(1, "requests were still unanswered at wrk's time limit")
end
