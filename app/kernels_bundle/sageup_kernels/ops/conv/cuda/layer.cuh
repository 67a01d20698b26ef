// A convolution with SIDE by SIDE taps on each of up to three frames. A thread block makes 8 * TILES of its channels.
//
// Upsampling makes several output pixels and frames from each of the input's: its phases. Each has weights of its own.

struct Call {
  const char* operands[MOST_FRAMES][3];  // for each step in time; leading ones that are null stand for zeros
  char* outs[MOST_FRAMES];               // for each phase in time of each step
  const char* residuals[MOST_FRAMES];    // added to them; may be null
  char* weights;                         // as (phases, blocks of channels, taps in time, chunks, SIDE) of Weights
  float2* lines;                         // for each channel of each phase, the sum's scale and the bias
  const char *source, *bias;             // what `pack` makes those from, as torch keeps it; the bias may be null
  int height, width, chunks, out_channels, time_taps, time_phases, space_phases;
  int reflects;                          // whether the padding mirrors the frame, or is zeros
  int source_ins, source_outs;           // the channels that are not padding
  int channel_step, phase_step;          // from an output channel and a phase to the source's channel
  float factor;                          // undoes a scaling of the operand
};

constexpr int BLOCK_CHANNELS = 8 * TILES;
// Two taps a side are what is left of three after the input was doubled in size.
constexpr bool FOLDED = SIDE == 2;

// A column of taps for one chunk, in the pieces of 8 channels by 16 bytes that ldmatrix and wgmma read.
struct Weights { char pieces[SIDE][STEPS][TILES][2][8][16]; };

// The channels are dealt out to the tiles so that each lane ends up with runs of neighbours.
constexpr int RUN_TILES = TILES % 4 ? 2 : 4, RUN = 2 * RUN_TILES;

INLINE Weights* weights_of(const Call& call, int phase, int block) {
  return (Weights*)call.weights + (i64)(phase * (call.out_channels / BLOCK_CHANNELS) + block) * call.time_taps * call.chunks * SIDE;
}

constexpr int THREADS = 32 * WARPS, PATCH_WIDTH = 16 + SIDE - 1, PATCH_PIXELS = PATCH_WIDTH * (WARPS * ROWS + SIDE - 1);
constexpr int PIECES = 2 * STEPS;
constexpr int PLANE_PIXELS = (PATCH_PIXELS + 5) / 8 * 8 + 2;  // starts the planes in different banks

// A plane holds 16 bytes of every pixel, so that eight neighbours never share a bank, wherever they begin.
struct Patch { uint4 planes[PIECES][PLANE_PIXELS]; };
